"""The examples, which `xpusim examples` copies out."""
