"""Softmax and the norms, which scale each row by a statistic of that row."""

import numpy as np

from xpusim.numerics.arrays import Array
from xpusim.numerics.halves import widen


def softmax(x: Array, axis: int) -> Array:
    """Minus infinity gives exactly 0; a row with nothing else gives NaN."""
    wide = widen(x)
    weights: Array = wide - wide.max(axis, keepdims=True)
    np.exp(weights, out=weights)
    weights /= weights.sum(axis, keepdims=True)
    return weights


def log_softmax(x: Array, axis: int) -> Array:
    wide = widen(x)
    shifted: Array = wide - wide.max(axis, keepdims=True)
    # Leaving the peak's 1 out of the sum keeps the digits of a result near 0.
    peaks = shifted == 0
    rest = (np.exp(shifted) - peaks).sum(axis, keepdims=True)
    rest += peaks.sum(axis, keepdims=True) - 1
    shifted -= np.log1p(rest)
    return shifted


def softmax_gradient(y: Array, dy: Array, axis: int) -> Array:
    return np.asarray(y * (dy - (y * dy).sum(axis, keepdims=True)))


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


def scale_channels(x: Array, gain: Array, shift: Array, out: Array) -> None:
    """x * gain + shift, for x and out [outer, C, inner] and the others [C]."""
    wide = widen(x)
    result = out if out.dtype == wide.dtype else wide
    np.multiply(wide, gain.astype(wide.dtype)[:, None], out=result)
    result += shift.astype(wide.dtype)[:, None]
    if result is not out:
        out[...] = result
