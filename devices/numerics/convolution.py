"""Convolution as im2col and a BLAS product, a band of rows at a time."""

from collections.abc import Iterator
from math import prod

import numpy as np

from xpusim.devices.numerics.windows import Window, gather
from xpusim.memory.dtypes import Array

# Columns of about this size stay in the host's cache between the gather and the product.
_BAND_BYTES = 2**21
_MIN_BAND_PIXELS = 512


def convolve_nchw(x: Array, weights: Array, window: Window) -> Array:
    """[N, C, H, W] by [K, C, kh, kw], in their common type."""
    (batch, channels, height, width), filters = x.shape, weights.shape[0]
    out_height, out_width = window.output(height, width)
    depth = prod(weights.shape[1:])
    out = np.empty((batch, filters, out_height * out_width), x.dtype)
    for images, first, stop in _bands(batch, out_height, out_width, depth * x.itemsize):
        part, pixels = x[images], (stop - first) * out_width
        columns = np.empty((len(part), channels, *window.kernel, stop - first, out_width), x.dtype)
        gather(part, window.from_row(first), columns)
        band = out[images, :, first * out_width : stop * out_width]
        np.matmul(
            weights.reshape(filters, depth), columns.reshape(len(part), depth, pixels), out=band
        )
    return out.reshape(batch, filters, out_height, out_width)


def convolve_nhwc(x: Array, weights: Array, window: Window) -> Array:
    """[N, H, W, C] by [K, kh, kw, C], in their common type."""
    (batch, height, width, channels), filters = x.shape, weights.shape[0]
    out_height, out_width = window.output(height, width)
    depth = prod(weights.shape[1:])
    out = np.empty((batch, out_height, out_width, filters), x.dtype)
    for images, first, stop in _bands(batch, out_height, out_width, depth * x.itemsize):
        part = x[images]
        columns = np.empty((len(part), stop - first, out_width, *window.kernel, channels), x.dtype)
        gather(
            part.transpose(0, 3, 1, 2), window.from_row(first), columns.transpose(0, 5, 3, 4, 1, 2)
        )
        pixels = prod(columns.shape[:3])
        band = out[images, first:stop].reshape(pixels, filters)
        np.matmul(columns.reshape(pixels, depth), weights.reshape(filters, depth).T, out=band)
    return out


def _bands(
    batch: int, height: int, width: int, pixel_bytes: int
) -> Iterator[tuple[slice, int, int]]:
    """Several whole images, or some rows of one."""
    pixels = max(_MIN_BAND_PIXELS, _BAND_BYTES // max(1, pixel_bytes))
    rows = max(1, pixels // width)
    images = max(1, rows // height)
    for image in range(0, batch, images):
        for first in range(0, height, rows):
            yield slice(image, image + images), first, min(height, first + rows)
