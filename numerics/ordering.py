"""The order of elements along an axis."""

import numpy as np

from xpusim.numerics.arrays import Array
from xpusim.numerics.halves import widen


def ranking(x: Array, axis: int, descending: bool) -> Array:
    """The indices that sort x. Of equals the earlier is first, and NaN counts as the largest."""
    if not descending:
        return np.argsort(widen(x), axis, kind="stable")
    # Negating would overflow the lowest integer, so a falling order is a rising one mirrored.
    order: Array = x.shape[axis] - 1 - np.argsort(widen(np.flip(x, axis)), axis, kind="stable")
    return np.flip(order, axis)
