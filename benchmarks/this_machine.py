"""Calibrates this machine, then predicts NumPy at sizes that the calibration did not measure."""

import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from xpusim import configs, runner

MAX_SECONDS, MAX_ERROR = 60, 20
MATMULS = [
    (100, 100, 100),
    (200, 700, 300),
    (384, 384, 384),
    (640, 96, 1500),
    (900, 900, 900),
    (1536, 1536, 1536),
    (2500, 300, 800),
]
MATRICES = [
    (200, 300),
    (500, 500),
    (768, 768),
    (1000, 1500),
    (2048, 512),
    (2000, 3000),
    (5000, 4000),
]


def error(
    spec: configs.DeviceSpec,
    operator: str,
    function: Callable[..., object],
    *shapes: tuple[int, int],
    **attrs: object,
) -> float:
    generator = np.random.default_rng(1)
    call = partial(function, *(generator.standard_normal(shape, np.float32) for shape in shapes))
    measured = statistics.median(timeit.repeat(call, number=1, repeat=21)) * 1e6
    inputs = dict(zip("xy", map(runner.Shaped, shapes), strict=False))
    return 100 * abs(
        runner.estimate(operator, spec, inputs=inputs, attrs=attrs).latency_us / measured - 1
    )


def main(path: Path) -> bool:
    start = time.perf_counter()
    command = [sys.executable, "-m", "xpusim.cli", "calibrate", "--this-machine", "--output", path]
    subprocess.run(command, check=True, capture_output=True, cwd=path.parent)
    seconds, spec = time.perf_counter() - start, configs.load_spec(path)
    errors = {
        "matmul": [error(spec, "matmul", np.matmul, (m, k), (k, n)) for m, n, k in MATMULS],
        "transpose": [
            error(spec, "transpose", lambda x: x.T.copy(), s, perm=[1, 0]) for s in MATRICES
        ],
        "add": [error(spec, "add", np.add, shape, shape) for shape in MATRICES],
    }
    errors["all"] = [each for some in errors.values() for each in some]
    print(f"calibration: {seconds:.0f} s (at most {MAX_SECONDS})")
    for name, some in errors.items():
        print(f"{name}: median error {statistics.median(some):.0f}%")
    return seconds < MAX_SECONDS and statistics.median(errors["all"]) <= MAX_ERROR


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not main(Path(scratch) / "this-machine.toml"))
