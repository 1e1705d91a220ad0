"""Pooling of [N, C, H, W] views, one axis at a time: kh + kw passes in place of kh * kw."""

from math import prod

import numpy as np

from xpusim.numerics.arrays import Array, Shape
from xpusim.numerics.halves import widen
from xpusim.numerics.windows import Window, axis_taps


def max_pool(x: Array, window: Window, size: Shape) -> Array:
    """Padding never wins: it counts as minus infinity, or as the lowest integer."""
    return _slide(widen(x), window, size, np.maximum, _lowest(x))


def max_pool_with_index(
    x: Array, window: Window, size: Shape, column_major: bool
) -> tuple[Array, Array]:
    """For any number of axes: each max, and the flat position of the first pixel that has it."""
    x, image = widen(x), x.shape[2:]
    images = np.arange(prod(x.shape[:2])).reshape(*x.shape[:2], *[1] * len(image))
    index = images * prod(image) + np.arange(prod(image)).reshape(
        image, order="F" if column_major else "C"
    )
    for axis in reversed(range(len(size))):
        x, index = np.moveaxis(x, 2 + axis, 0), np.moveaxis(index, 2 + axis, 0)
        shape = (size[axis], *x.shape[1:])
        best, found = np.full(shape, _lowest(x), x.dtype), np.full(shape, -1, index.dtype)
        for _, inside, pixels in axis_taps(window, axis, len(x), size[axis]):
            wins = (x[pixels] > best[inside]) | (found[inside] < 0)
            np.copyto(found[inside], index[pixels], where=wins)
            np.maximum(best[inside], x[pixels], out=best[inside])
        x, index = np.moveaxis(best, 0, 2 + axis), np.moveaxis(found, 0, 2 + axis)
    return x, index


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


def _lowest(x: Array) -> float:
    return np.iinfo(x.dtype).min if x.dtype.kind in "iu" else -np.inf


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
