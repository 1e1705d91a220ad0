"""The cost of estimating a job on 1,024 cards, over that on 8: `python benchmarks/distributed.py`.

Each figure is the CPU time of a whole `xpusim exec` of the example, with 12 layers.
"""

import resource
import subprocess
import sys
from pathlib import Path

EXAMPLE = Path(__file__).parents[1] / "examples" / "pytorch" / "train_distributed.py"
FEW, MANY, TARGET = 8, 1024, 1.5


def seconds(cards, scheme):
    command = [sys.executable, "-P", "-m", "xpusim.cli", "exec", "--estimate", f"--cards={cards}"]
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    arguments = [EXAMPLE, f"--parallel={scheme}", "--layers=12"]
    subprocess.run([*command, *arguments], check=True, capture_output=True)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


if __name__ == "__main__":
    for scheme in sys.argv[1:] or ("ddp", "fsdp", "tensor"):
        few, many = seconds(FEW, scheme), seconds(MANY, scheme)
        print(f"{scheme:8}{few:5.1f} s, {many:5.1f} s: {many / few:.2f}x (target {TARGET}x)")
