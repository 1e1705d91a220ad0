"""Measure a CUDA GPU with PyTorch: `python benchmarks/gpu/measure.py DEVICE FOLDER [TABLE ...]`.

DEVICE is the card's name in xpusim. Each table becomes a CSV file in FOLDER. These scripts have not
yet been run on a GPU, and nothing in xpusim is fitted to them.
"""

import csv
import importlib
import random
import sys
import time
from pathlib import Path

import torch

# Each table's module, and its `source`, which says how it is timed.
TABLES = {
    "memory_bound": ("library_kernels", "xpusim-graph"),
    "gemm": ("library_kernels", "xpusim-graph"),
    "conv2d": ("library_kernels", "xpusim-graph"),
    "conv2d_backward": ("library_kernels", "xpusim-graph"),
    "pool2d": ("library_kernels", "xpusim-graph"),
    "attention": ("library_kernels", "xpusim-graph"),
    "copies": ("library_kernels", "xpusim-loop"),
    "triton_memory_bound": ("triton_kernels", "xpusim-triton"),
    "triton_gemm": ("triton_kernels", "xpusim-triton"),
    "models": ("networks", "xpusim-loop"),
    "training": ("networks", "xpusim-loop"),
    "peak_memory": ("networks", "xpusim-loop"),
    "energy": ("power", "xpusim-graph"),
}


def main(device: str, folder: Path, names: list[str]) -> None:
    print(torch.cuda.get_device_name(), torch.__version__, "cuDNN", torch.backends.cudnn.version())
    folder.mkdir(parents=True, exist_ok=True)
    for name in names or TABLES:
        (module, source), start = TABLES[name], time.perf_counter()
        rows = getattr(importlib.import_module(module), name)(random.Random(name))
        with (folder / f"{name}.csv").open("w", newline="", buffering=1) as file:
            writer = csv.writer(file, lineterminator="\n")
            for count, row in enumerate(rows):
                if count == 0:
                    writer.writerow(["source", "device", *row])
                writer.writerow([source, device, *row.values()])
        print(f"{name}: {count + 1} rows in {time.perf_counter() - start:.0f} s", flush=True)


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    main(sys.argv[1], Path(sys.argv[2]), sys.argv[3:])
