"""Pooling of [N, C, H, W] views, one axis at a time: kh + kw passes in place of kh * kw."""

import numpy as np

from xpusim.devices.numerics.halves import widen
from xpusim.devices.numerics.windows import Window, axis_taps
from xpusim.memory.dtypes import Array, Shape


def max_pool(x: Array, window: Window, size: Shape) -> Array:
    """Padding never wins: it counts as minus infinity, or as the lowest integer."""
    lowest = np.iinfo(x.dtype).min if x.dtype.kind in "iu" else -np.inf
    return _slide(widen(x), window, size, np.maximum, lowest)


def average_pool(x: Array, window: Window, size: Shape, exclusive: bool) -> Array:
    """Padding counts as zeros unless `exclusive`. What overhangs the padding never counts."""
    out = _slide(widen(x), window, size, np.add, 0)
    height, width = x.shape[2:]
    if not exclusive:
        top, bottom, left, right = window.pads
        height, width = height + top + bottom, width + left + right
        window = Window(window.kernel, window.strides, (0, 0, 0, 0), window.dilations)
    out /= np.maximum(_counts((height, width), window, size), 1)
    return out


def adaptive_pool(x: Array, size: Shape, average: bool) -> Array:
    """Output i of n covers the pixels from floor(i / n) to ceil((i + 1) / n) of its axis."""
    x, reduce = widen(x), np.mean if average else np.max
    if size == (1, 1):
        return np.asarray(reduce(x, axis=(2, 3), keepdims=True))
    for outputs in size:
        pixels = x.shape[2]
        bins = (
            x[:, :, i * pixels // outputs : -(-(i + 1) * pixels // outputs)] for i in range(outputs)
        )
        x = np.stack([reduce(part, axis=2) for part in bins], axis=-1)
    return x


def _slide(x: Array, window: Window, size: Shape, combine: np.ufunc, start: float) -> Array:
    for axis, outputs in enumerate(size):
        out = np.full_like(x, start, shape=(*x.shape[: 2 + axis], outputs, *x.shape[3 + axis :]))
        source, target = np.moveaxis(x, 2 + axis, 0), np.moveaxis(out, 2 + axis, 0)
        for _, inside, pixels in axis_taps(window, axis, len(source), outputs):
            combine(target[inside], source[pixels], out=target[inside])
        x = out
    return x


def _counts(image: Shape, window: Window, size: Shape) -> Array:
    """How many pixels each window holds."""
    rows, columns = counts = [np.zeros(outputs, np.float32) for outputs in size]
    for axis, count in enumerate(counts):
        for _, inside, _ in axis_taps(window, axis, image[axis], size[axis]):
            count[inside] += 1
    return np.outer(rows, columns)
