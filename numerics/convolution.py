"""Convolution as im2col and a BLAS product, a band of rows at a time."""

from collections.abc import Iterator
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np

from xpusim.numerics.arrays import Array, Shape
from xpusim.numerics.windows import Window, axis_taps, gather, output_size, scatter_add

# Columns of about this size stay in the host's cache between the gather and the product.
_BAND_BYTES = 2**20
# Fewer pixels than this starve BLAS, so a deep filter may take a larger band, up to a limit.
_MIN_BAND_PIXELS, _MAX_BAND_BYTES = 256, 2**25
# Products of about this size stay in the host's cache until they are scattered.
_SPREAD_BYTES = 2**21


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


def spread_nchw(x: Array, weights: Array, window: Window, groups: int, size: Shape) -> Array:
    """The transposed convolution, to an image of a given size."""
    (batch, channels, height, width), filters = x.shape, weights.shape[1] * groups
    out = np.zeros((batch, filters, *size), x.dtype)
    if not x.size:
        return out
    by_group = weights.reshape(groups, channels // groups, -1).mT
    rows = max(1, _SPREAD_BYTES // (groups * weights[0].nbytes * width))
    images = max(1, rows // height)
    for first in range(0, batch, images):
        for row in range(0, height, rows):
            part = x[first : first + images, :, row : row + rows]
            products = by_group @ part.reshape(len(part), groups, channels // groups, -1)
            columns = products.reshape(len(part), filters, *window.kernel, *part.shape[2:])
            scatter_add(columns, window.starting_at(row, 0), out[first : first + images])
    return out


def output_shape(image: Shape, window: Window) -> Shape:
    """`Window.output` for any number of axes."""
    before, after = window.pads[::2], window.pads[1::2]
    along = zip(image, window.kernel, window.dilations, before, after, window.strides, strict=True)
    return tuple(output_size(*axis) for axis in along)


def transposed_shape(size: Shape, window: Window) -> Shape:
    """The smallest image whose output has this size."""
    return tuple(
        (outputs - 1) * window.strides[axis]
        + window.dilations[axis] * (window.kernel[axis] - 1)
        + 1
        - sum(window.pads[2 * axis : 2 * axis + 2])
        for axis, outputs in enumerate(size)
    )


def convolve(x: Array, weights: Array, window: Window, groups: int) -> Array:
    """[N, C, *pixels] by [K, C / groups, *kernel], for any number of axes."""
    if x.ndim == 4:
        return convolve_nchw(x, weights, window, groups)
    out = np.zeros((len(x), len(weights), *output_shape(x.shape[2:], window)), x.dtype)
    for tap, inside, pixels in _all_taps(window, x.shape[2:], out.shape[2:]):
        products = _tap_matrices(weights[tap], groups) @ _by_group(x[pixels], groups)
        out[inside] += products.reshape(out[inside].shape)
    return out


def spread(y: Array, weights: Array, window: Window, groups: int, size: Shape) -> Array:
    """The adjoint of `convolve` in its image, which has this size."""
    if y.ndim == 4:
        return spread_nchw(y, weights, window, groups, size)
    out = np.zeros((len(y), weights.shape[1] * groups, *size), y.dtype)
    for tap, inside, pixels in _all_taps(window, size, y.shape[2:]):
        products = _tap_matrices(weights[tap], groups).mT @ _by_group(y[inside], groups)
        out[pixels] += products.reshape(out[pixels].shape)
    return out


def filter_gradient(x: Array, dy: Array, window: Window, groups: int) -> Array:
    """The adjoint of `convolve` in its weights."""
    out = np.zeros((dy.shape[1], x.shape[1] // groups, *window.kernel), x.dtype)
    for tap, inside, pixels in _all_taps(window, x.shape[2:], dy.shape[2:]):
        products = _by_group(dy[inside], groups) @ _by_group(x[pixels], groups).mT
        out[tap] = products.sum(0).reshape(out.shape[:2])
    return out


def _all_taps(window: Window, image: Shape, size: Shape) -> Iterator[Iterator[tuple[Any, ...]]]:
    """For each tap, indices of its weights, of the outputs that use it, and of their pixels."""
    axes = [axis_taps(window, axis, image[axis], size[axis]) for axis in range(len(image))]
    for taps in product(*axes):
        yield ((..., *index) for index in zip(*taps, strict=True))


def _tap_matrices(weights: Array, groups: int) -> Array:
    return weights.reshape(groups, -1, weights.shape[1])


def _by_group(x: Array, groups: int) -> Array:
    return x.reshape(len(x), groups, x.shape[1] // groups, prod(x.shape[2:]))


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
