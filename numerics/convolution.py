"""Convolution as im2col and a BLAS product, a band of rows at a time."""

from collections.abc import Iterator
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np

from xpusim.numerics.arrays import Array
from xpusim.numerics.windows import Window, gather

# Columns of about this size stay in the host's cache between the gather and the product.
_BAND_BYTES = 2**20
# Fewer pixels than this starve BLAS, so a deep filter may take a larger band, up to a limit.
_MIN_BAND_PIXELS, _MAX_BAND_BYTES = 256, 2**25


class _Band(NamedTuple):
    """Several whole images, some rows of one, or part of one row."""

    images: slice
    pixels: slice
    shape: tuple[int, int]
    window: Window
    columns: Array


def convolve_nchw(x: Array, weights: Array, window: Window, groups: int = 1) -> Array:
    """[N, C, H, W] by [K, C / groups, kh, kw], in their common type."""
    (batch, channels, height, width), filters = x.shape, len(weights)
    size, depth = window.output(height, width), prod(weights.shape[1:])
    by_group = weights.reshape(groups, filters // groups, depth)
    if _is_pointwise(window):
        planes = x.reshape(batch, groups, depth, height * width)
        return np.reshape(by_group @ planes, (batch, filters, *size))
    out = np.empty((batch, groups, filters // groups, prod(size)), x.dtype)
    for band in _bands(batch, size, window, groups * depth, x.dtype):
        part = x[band.images]
        columns = band.columns.reshape(len(part), channels, *window.kernel, *band.shape)
        gather(part, band.window, columns)
        matrices = columns.reshape(len(part), groups, depth, prod(band.shape))
        np.matmul(by_group, matrices, out=out[band.images, ..., band.pixels])
    return out.reshape(batch, filters, *size)


def convolve_nhwc(x: Array, weights: Array, window: Window, groups: int = 1) -> Array:
    """[N, H, W, C] by [K, kh, kw, C / groups], in their common type."""
    if groups > 1:  # BLAS needs each group's channels together
        planes = np.ascontiguousarray(x.transpose(0, 3, 1, 2))
        out = convolve_nchw(planes, weights.transpose(0, 3, 1, 2), window, groups)
        return out.transpose(0, 2, 3, 1)
    (batch, height, width, channels), filters = x.shape, len(weights)
    size, depth = window.output(height, width), prod(weights.shape[1:])
    if _is_pointwise(window):
        rows = x.reshape(batch * height * width, channels)
        return np.reshape(rows @ weights.reshape(filters, depth).T, (batch, *size, filters))
    out = np.empty((batch, prod(size), filters), x.dtype)
    for band in _bands(batch, size, window, depth, x.dtype):
        part = x[band.images]
        columns = band.columns.reshape(len(part), *band.shape, *window.kernel, channels)
        gather(part.transpose(0, 3, 1, 2), band.window, columns.transpose(0, 5, 3, 4, 1, 2))
        pixels = prod(columns.shape[:3])
        target = out[band.images, band.pixels].reshape(pixels, filters)
        np.matmul(columns.reshape(pixels, depth), weights.reshape(filters, depth).T, out=target)
    return out.reshape(batch, *size, filters)


def _is_pointwise(window: Window) -> bool:
    """The image is then its own columns."""
    return max(*window.kernel, *window.strides) == 1 and not any(window.pads)


def _bands(
    batch: int, size: tuple[int, int], window: Window, depth: int, dtype: np.dtype[Any]
) -> Iterator[_Band]:
    (height, width), pixel_bytes = size, max(1, depth * dtype.itemsize)
    pixels = max(
        1, _BAND_BYTES // pixel_bytes, min(_MIN_BAND_PIXELS, _MAX_BAND_BYTES // pixel_bytes)
    )
    rows = max(1, pixels // width)
    images = max(1, pixels // (height * width))
    # One buffer serves every band: fresh pages cost more than filling them does.
    columns = np.empty(min(pixels, batch * height * width) * depth, dtype)
    for image, row, column in product(
        range(0, batch, images), range(0, height, rows), range(0, width, pixels)
    ):
        shape = (min(rows, height - row), min(pixels, width - column))
        first = row * width + column
        yield _Band(
            slice(image, image + images),
            slice(first, first + prod(shape)),
            shape,
            window.starting_at(row, column),
            columns[: min(images, batch - image) * prod(shape) * depth],
        )
