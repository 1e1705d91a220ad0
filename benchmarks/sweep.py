"""A 200-point sweep of ResNet-50 on two cores against one, as whole commands."""

import csv
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from xpusim import runner
from xpusim.studies.architectures import build

L3_SIZES = [f"{size}MiB" for size in (0, 1, 2, 3, 4, 6, 8, 16, 32, 64)]
OPTIONS = (
    *("-d", "kunlun-r200", "-d", "kunlun-p800"),
    *("--vary", f"l3.size={','.join(L3_SIZES)}"),
    *("--vary", "batch=1,2,4,8,16", "--vary", "precision=native,float16"),
)


def timed(model: Path, out: Path, cores: list[int]) -> float:
    command = [sys.executable, "-P", "-m", "xpusim.cli", "sweep", model, *OPTIONS, "--out", out]
    start = time.perf_counter()
    subprocess.run(
        command, check=True, capture_output=True, preexec_fn=lambda: os.sched_setaffinity(0, cores)
    )
    return time.perf_counter() - start


def main(folder: Path) -> bool:
    model = folder / "resnet50.onnx"
    model.write_bytes(build("resnet50", "batch", 224).SerializeToString())
    cores = sorted(os.sched_getaffinity(0))
    one, two = (timed(model, folder / f"{n}.csv", cores[:n]) for n in (1, 2))
    assert (folder / "1.csv").read_bytes() == (folder / "2.csv").read_bytes()
    rows = list(csv.DictReader((folder / "2.csv").read_text().splitlines()))
    for row in rows:
        report = runner.estimate(
            model,
            row["device"],
            overrides={"l3.size": row["l3.size"]},
            dims={"batch": int(row["batch"])},
            precision=row["precision"],
        )
        assert float(row["latency_us"]) == report.latency_us, row
        assert int(row["gm_peak_bytes"]) == report.memory["gm"].peak_bytes, row
        assert int(row["gm_traffic_bytes"]) == report.memory["gm"].traffic_bytes, row
    print(f"{len(rows)} rows, each equal to its own estimate")
    print(f"one core / two: {one:.1f} / {two:.1f} s = {one / two:.2f}x (at least 1.6x)")
    return one / two >= 1.6


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not main(Path(scratch)))
