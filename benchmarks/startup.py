"""Whole `xpusim estimate` processes, from a wheel that this script builds and installs."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from harness import compare

ROOT = Path(__file__).resolve().parent.parent
IMPORTS = "import numpy, pydantic, simpy, typer, rich.table"
MAX_MEGABYTES = 200


def estimate(program: Path, batch: int) -> list[str]:
    shapes = [f"x={batch}x224x224x64:float16", "filter=64x3x3x64", "bias=64"]
    options = [f"--shape={shape}" for shape in shapes]
    return [str(program), "estimate", "conv2d_fusion", "-d", "h100-sxm", *options]


def peak_megabytes(command: list[str]) -> float:
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, _, usage = os.wait4(process.pid, 0)
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def main(folder: Path) -> bool:
    run = partial(subprocess.run, check=True, capture_output=True, cwd=folder)
    programs = folder / "venv" / "bin"
    run([sys.executable, "-m", "build", "--outdir", folder, ROOT])
    run([sys.executable, "-m", "venv", "venv"])
    run([programs / "pip", "install", *folder.glob("*.whl")])
    small, huge = (estimate(programs / "xpusim", batch) for batch in (1, 3200))  # 20.6 GB
    imports = [programs / "python", "-c", IMPORTS]
    met = [
        compare("estimate / imports", partial(run, small), partial(run, imports), 2.5, runs=15),
        # Equal but for noise.
        compare("20 GB input / 6 MB input", partial(run, huge), partial(run, small), 1.05, runs=15),
    ]
    megabytes = peak_megabytes(huge)
    print(f"20 GB input: {megabytes:.0f} MB of host memory (at most {MAX_MEGABYTES})")
    return all(met) and megabytes < MAX_MEGABYTES


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not main(Path(scratch)))
