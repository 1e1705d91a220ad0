"""One estimate of a shape not seen before, against a small NumPy matmul in the same run."""

import sys
from itertools import count

from harness import compare  # isort: split

import numpy as np

from xpusim import configs, runner
from xpusim.runner import Shaped

SPEC, FRESH = configs.load_spec("a100-sxm4-80g"), count(256)
# About a millisecond on one current x86 core.
SQUARE = np.ones((352, 352), np.float32)
JOBS = {
    "matmul": lambda n: {"x": Shaped((n, 512), "float16"), "y": Shaped((512, 512))},
    "conv2d": lambda n: {"x": Shaped((8, 64, 28, n)), "filter": Shaped((64, 64, 3, 3))},
    "softmax": lambda n: {"x": Shaped((n, 1024))},
}

if __name__ == "__main__":
    met = [
        compare(
            f"{name} estimate / 352^3 matmul",
            lambda name=name: runner.estimate(name, SPEC, inputs=JOBS[name](next(FRESH))),
            lambda: SQUARE @ SQUARE,
            target=2,
            runs=201,
        )
        for name in JOBS
    ]
    sys.exit(not all(met))
