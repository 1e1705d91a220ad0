"""Sums, products, means and extremes over some axes."""

import numpy as np

from xpusim.numerics.arrays import Array, Shape
from xpusim.numerics.halves import widen


def reduce_axes(name: str, x: Array, axes: Shape) -> Array:
    """`name` is sum, prod, mean, max or min. The result may be of a wider type than x."""
    wide = widen(x)
    if name in ("max", "min"):
        return np.asarray(getattr(wide, name)(axes))
    # Across rows NumPy adds in one long chain. In float64 that errs no more than a device's tree.
    exact = name != "mean" and wide.dtype.kind != "f"
    return np.asarray(getattr(wide, name)(axes, dtype=None if exact else np.float64))
