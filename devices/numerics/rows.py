"""Softmax and the norms, which scale each row by a statistic of that row."""

import numpy as np

from xpusim.devices.numerics.halves import widen
from xpusim.memory.dtypes import Array


def softmax(x: Array, axis: int) -> Array:
    """Minus infinity gives exactly 0; a row with nothing else gives NaN."""
    wide = widen(x)
    weights: Array = wide - wide.max(axis, keepdims=True)
    np.exp(weights, out=weights)
    weights /= weights.sum(axis, keepdims=True)
    return weights


def normalise(
    x: Array, scale: Array | None, bias: Array | None, epsilon: float, *, centre: bool
) -> Array:
    """Each row of a matrix over its root mean square, taken about its mean if `centre`."""
    rows = widen(x)
    if centre:
        rows = rows - rows.mean(1, keepdims=True)
    result: Array = rows / np.sqrt(np.square(rows).mean(1, keepdims=True) + epsilon)
    if scale is not None:
        result *= widen(scale)
    if bias is not None:
        result += widen(bias)
    return result
