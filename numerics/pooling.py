"""Pooling of [N, C, *pixels] views, one axis at a time: kh + kw passes in place of kh * kw."""

from collections.abc import Sequence
from functools import reduce
from math import prod
from typing import NamedTuple

import numpy as np

from xpusim.numerics.arrays import Array, Shape
from xpusim.numerics.halves import widen
from xpusim.numerics.resampling import spread_along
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
    image = x.shape[2:]
    if not exclusive:
        image = tuple(n + sum(window.pads[2 * i : 2 * i + 2]) for i, n in enumerate(image))
        window = Window(window.kernel, window.strides, (0,) * len(window.pads), window.dilations)
    out /= np.maximum(_counts(image, window, size), 1)
    return out


def adaptive_pool(x: Array, size: Shape, average: bool) -> Array:
    """Output i of n covers the pixels from floor(i / n) to ceil((i + 1) / n) of its axis."""
    x, combine = widen(x), np.mean if average else np.max
    if size == (1, 1):
        return np.asarray(combine(x, axis=(2, 3), keepdims=True))
    for outputs in size:
        pixels = x.shape[2]
        bins = (
            x[:, :, i * pixels // outputs : -(-(i + 1) * pixels // outputs)] for i in range(outputs)
        )
        x = np.stack([combine(part, axis=2) for part in bins], axis=-1)
    return x


class Bins(NamedTuple):
    """The pixels that each output along an axis pools, and what their sum is divided by."""

    starts: Array
    stops: Array
    divisors: Array

    @classmethod
    def sliding(
        cls, window: Window, axis: int, pixels: int, outputs: int, exclusive: bool
    ) -> "Bins":
        before, after = window.pads[2 * axis : 2 * axis + 2]
        first = np.arange(outputs) * window.strides[axis] - before
        last = np.minimum(first + window.kernel[axis], pixels + after)
        starts, stops = first.clip(0, pixels), last.clip(0, pixels)
        return cls(starts, stops, np.maximum(stops - starts if exclusive else last - first, 1))

    @classmethod
    def adaptive(cls, pixels: int, outputs: int) -> "Bins":
        edges = np.arange(outputs + 1) * pixels
        starts, stops = edges[:-1] // outputs, -(-edges[1:] // outputs)
        return cls(starts, stops, stops - starts)

    def taps(self) -> tuple[Array, Array]:
        """Pixels [tap, output], and whether each lies in its bin."""
        pixels = self.starts + np.arange(max(1, (self.stops - self.starts).max()))[:, None]
        return pixels, pixels < self.stops


def first_maxima(x: Array, bins: Sequence[Bins]) -> tuple[Array, Array]:
    """Each bin's max, and the first position in its plane that has it, or -1 in an empty bin."""
    index = np.broadcast_to(np.arange(prod(x.shape[2:])).reshape(x.shape[2:]), x.shape)
    for axis in reversed(range(2, x.ndim)):
        pixels, inside = bins[axis - 2].taps()
        inside = inside.reshape(*inside.shape, *[1] * (x.ndim - 1 - axis))
        values = np.where(inside, x.take(pixels, axis, mode="clip"), -np.inf)
        places = np.where(inside, index.take(pixels, axis, mode="clip"), -1)
        best = values.argmax(axis, keepdims=True)
        x, index = (np.take_along_axis(each, best, axis).squeeze(axis) for each in (values, places))
    return x, index


def average_gradient(dy: Array, bins: Sequence[Bins], image: Shape) -> Array:
    for axis, (each, size) in enumerate(zip(bins, image, strict=True), 2):
        pixels, inside = each.taps()
        dy = spread_along(dy, axis, pixels, inside / each.divisors, size)
    return dy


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
    counts = [np.zeros(outputs, np.float32) for outputs in size]
    for axis, count in enumerate(counts):
        for _, inside, _ in axis_taps(window, axis, image[axis], size[axis]):
            count[inside] += 1
    return reduce(np.multiply.outer, counts)
