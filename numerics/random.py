"""Seeded random numbers: stand-ins for inputs given only by shape, and operators' draws."""

import numpy as np

from xpusim.numerics.arrays import Array
from xpusim.numerics.rows import softmax


def fill_random(out: Array, seed: int) -> None:
    """Standard normal values for floats, 0 to 99 for integers, coin flips for bool."""
    generator = np.random.default_rng(seed)
    if "float" in out.dtype.name:
        out[...] = generator.standard_normal(out.shape, dtype=np.float32)
    else:
        out[...] = generator.integers(0, 2 if out.dtype == bool else 100, out.shape, dtype=np.uint8)


def generator_for(seed: int) -> "np.random.Generator":  # quoted, so that it loads only when used
    """An operator's own, which shares no numbers with an input invented from the same seed."""
    return np.random.Generator(np.random.Philox(seed % 2**64))


def draw_classes(logits: Array, seed: int, out: Array) -> None:
    """Fill each row of `out` with classes, by the softmax of that row of logits."""
    totals = softmax(logits, 1).cumsum(1, np.float64)
    draws = generator_for(seed).random(out.shape) * totals[:, -1:]
    for row, bounds in enumerate(totals):
        out[row] = bounds[:-1].searchsorted(draws[row], "right")
