"""Sliding windows over images: their geometry, gathering them and scattering them back."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import prod

import numpy as np
from numpy.lib.stride_tricks import as_strided

from xpusim.numerics.arrays import Array, Shape


def output_size(size: int, kernel: int, dilation: int, pad0: int, pad1: int, stride: int) -> int:
    """Paddle's formula. Its division truncates toward zero, so one window may overhang."""
    room = size + pad0 + pad1 - (dilation * (kernel - 1) + 1)
    return (room // stride if room >= 0 else -(-room // stride)) + 1


@dataclass(frozen=True, slots=True)
class Window:
    """Pairs are (height, width); `pads` are (top, bottom, left, right)."""

    kernel: Sequence[int]
    strides: Sequence[int]
    pads: Sequence[int]
    dilations: Sequence[int]

    def output(self, height: int, width: int) -> tuple[int, int]:
        (kh, kw), (sh, sw), (dh, dw) = self.kernel, self.strides, self.dilations
        top, bottom, left, right = self.pads
        return (
            output_size(height, kh, dh, top, bottom, sh),
            output_size(width, kw, dw, left, right, sw),
        )

    def ceiling_output(self, image: Sequence[int]) -> Shape:
        """The output's size with a last window that overhangs the padding but starts inside."""
        size = []
        for axis, pixels in enumerate(image):
            before, after, stride = *self.pads[2 * axis : 2 * axis + 2], self.strides[axis]
            span = self.dilations[axis] * (self.kernel[axis] - 1) + 1
            steps = -(-(pixels + before + after - span) // stride)
            size.append(max(0, steps + (steps * stride < pixels + before)))
        return tuple(size)

    def starting_at(self, row: int, column: int) -> "Window":
        """The window whose first output is this one's (row, column)."""
        top, bottom, left, right = self.pads
        pads = (top - row * self.strides[0], bottom, left - column * self.strides[1], right)
        return replace(self, pads=pads)

    def coverage(self, height: int, width: int, pixel_fills_a_line: bool) -> float:
        """The share of an image that is fetched. Skipped pixels within a line come anyway."""
        rows, columns = (
            min(1, outputs * taps / max(1, size))
            for outputs, taps, size in zip(
                self.output(height, width), self.kernel, (height, width), strict=True
            )
        )
        return rows * columns if pixel_fills_a_line else rows


def four_pads(pads: Sequence[int]) -> Sequence[int]:
    """(top, bottom, left, right), from those four or from (height, width)."""
    return (pads[0], pads[0], pads[1], pads[1]) if len(pads) == 2 else pads


def gather(image: Array, window: Window, columns: Array) -> None:
    """Fill columns [N, C, kh, kw, oh, ow] from an image [N, C, H, W]; either may be any view."""
    (kh, kw, oh, ow), (sh, sw), (dh, dw) = columns.shape[2:], window.strides, window.dilations
    covered = ((oh - 1) * sh + (kh - 1) * dh + 1, (ow - 1) * sw + (kw - 1) * dw + 1)
    if (kh, kw) == (1, 1) or prod(covered) > 2 * kh * kw * oh * ow:
        _gather_by_tap(image, window, columns)
        return
    # One copy that writes the columns in order is twice as fast as one for each tap.
    padded = np.empty_like(image, shape=(*image.shape[:2], *covered))
    _gather_by_tap(image, Window((1, 1), (1, 1), window.pads, (1, 1)), padded[:, :, None, None])
    *outer, row, pixel = padded.strides
    steps = (*outer, row * dh, pixel * dw, row * sh, pixel * sw)
    columns[...] = as_strided(padded, columns.shape, steps, writeable=False)


def _gather_by_tap(image: Array, window: Window, columns: Array) -> None:
    """Makes no padded copy of the image, so a huge padding or stride costs nothing."""
    for (i, rows, ys), (j, cols, xs) in _taps(image, window, columns):
        tap = columns[:, :, i, j]
        tap[..., : rows.start, :] = tap[..., rows.stop :, :] = 0
        tap[..., : cols.start] = tap[..., cols.stop :] = 0
        tap[..., rows, cols] = image[..., ys, xs]


def scatter_add(columns: Array, window: Window, image: Array) -> None:
    """Add each element of the columns to the pixel that `gather` would have taken it from."""
    for (i, rows, ys), (j, cols, xs) in _taps(image, window, columns):
        image[..., ys, xs] += columns[:, :, i, j, rows, cols]


_Tap = tuple[int, slice, slice]


def axis_taps(window: Window, axis: int, size: int, outputs: int) -> Iterator[_Tap]:
    """For each tap along an axis: the outputs that fall inside the image, and their pixels."""
    stride = window.strides[axis]
    for tap in range(window.kernel[axis]):
        offset = tap * window.dilations[axis] - window.pads[2 * axis]
        first = min(outputs, max(0, -(offset // stride)))
        stop = max(first, min(outputs, (size - 1 - offset) // stride + 1))
        start = max(0, first * stride + offset)
        yield tap, slice(first, stop), slice(start, start + (stop - first) * stride, stride)


def _taps(image: Array, window: Window, columns: Array) -> Iterator[tuple[_Tap, _Tap]]:
    (height, width), (oh, ow) = image.shape[2:], columns.shape[4:]
    return product(axis_taps(window, 0, height, oh), axis_taps(window, 1, width, ow))
