"""Seeded sizes and values for the ladder's cases.

Odd sizes test an answer's edges, and each axis has one that takes several programs. Its cost is
judged on a last case of round sizes, whose rows start on sector boundaries, so that the least
traffic is plain to work out.
"""

import numpy as np

from xpusim.numerics.arrays import Array

GPU, XPU = "a100-sxm4-80g", "kunlun-r200"
FLOAT = 4


def odd(rng: np.random.Generator, low: int, high: int) -> int:
    return int(rng.integers(low, high)) | 1


def several_tiles(rng: np.random.Generator) -> int:
    """A side that ends part-way through a later program's tile, for tiles of up to 256."""
    return odd(rng, 260, 280)


def multiple(rng: np.random.Generator, step: int, low: int, high: int) -> int:
    """From `low` to `high` steps."""
    return step * int(rng.integers(low, high + 1))


def normal(rng: np.random.Generator, *shape: int) -> Array:
    return rng.standard_normal(shape, np.float32)


def by(*sizes: int) -> str:
    return " x ".join(f"{size:,}" for size in sizes)
