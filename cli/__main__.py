from xpusim.cli import main

main()
