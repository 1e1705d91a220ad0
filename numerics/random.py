"""Seeded stand-ins for inputs that are given only by shape."""

import numpy as np

from xpusim.numerics.arrays import Array


def fill_random(out: Array, seed: int) -> None:
    """Standard normal values for floats, 0 to 99 for integers, coin flips for bool."""
    generator = np.random.default_rng(seed)
    if "float" in out.dtype.name:
        out[...] = generator.standard_normal(out.shape, dtype=np.float32)
    else:
        out[...] = generator.integers(0, 2 if out.dtype == bool else 100, out.shape, dtype=np.uint8)
