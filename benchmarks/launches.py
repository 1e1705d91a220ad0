"""What one small, checked launch costs with its share of the report, and a million of them.

The peer is release 0.1.0, which is taken from this repository's history.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import harness  # noqa: F401 (it limits the threads of the processes below)

RELEASE, ROOT = "8a5822f", Path(__file__).parent.parent
# It prints its microseconds for each launch, and its own peak memory in KiB.
PROGRAM = """import sys, time
from xpusim import devices, kernels, reports
def program(launches):
    ctx = devices.create(sys.argv[1], values=sys.argv[2] == "run")
    x = ctx.random(1024)
    for _ in range(launches):
        x = kernels.call(ctx, "relu", x)
    assert len(reports.summarize(ctx).launches) == launches
program(10)
start = time.perf_counter()
program(int(sys.argv[3]))
print((time.perf_counter() - start) / int(sys.argv[3]) * 1e6)
print(next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1])"""


def measure(device: str, mode: str, launches: int, source: str = "") -> list[float]:
    command = [sys.executable, "-P", "-c", PROGRAM, device, mode, str(launches)]
    printed = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": source})
    return list(map(float, printed.split()))


def main(folder: Path) -> bool:
    archive = subprocess.check_output(["git", "archive", "--prefix=xpusim/", RELEASE], cwd=ROOT)
    subprocess.run(["tar", "x", "-C", folder], input=archive, check=True)
    (folder / "xpusim/__init__.py").touch()  # so that it is found before the installed one
    met = []
    for device in ("kunlun-r200", "a100-sxm4-80g"):
        for mode in ("estimate", "run"):
            pairs = [
                [measure(device, mode, 10_000, s)[0] for s in ("", str(folder))] for _ in "123"
            ]
            ours, theirs = (sorted(times)[1] for times in zip(*pairs, strict=True))
            met.append(3 * ours <= theirs)
            print(f"{mode}, {device}: {ours:.0f} / {theirs:.0f} us = {ours / theirs:.2f}x (0.33x)")
    us, peak = measure("a100-sxm4-80g", "estimate", 1_000_000)
    print(f"A million launches: {us:.0f} s, {peak * 1024 / 1e6:.0f} MB (1000 MB)")
    return all(met) and peak * 1024 < 1e9


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not main(Path(scratch)))
