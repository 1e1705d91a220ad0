"""Resampling an image through tables: each output is a weighted sum of a few pixels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from math import ceil, prod
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from xpusim.numerics.arrays import Array, Shape
from xpusim.numerics.halves import widen

Interpolation: TypeAlias = Literal["nearest", "linear", "cubic"]
Coordinates: TypeAlias = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "tf_half_pixel_for_nn",
    "align_corners",
    "asymmetric",
    "tf_crop_and_resize",
]
# "by_direction" rounds down to enlarge an axis and up to shrink it.
Rounding: TypeAlias = Literal[
    "round_prefer_floor", "round_prefer_ceil", "floor", "ceil", "by_direction"
]
Border: TypeAlias = Literal["zeros", "border", "reflection"]

TAPS = {"nearest": 1, "linear": 2, "cubic": 4}


class Stretch(NamedTuple):
    """One axis that is resized. `start` and `end` are a crop, as shares of its length."""

    axis: int
    pixels: int
    outputs: int
    scale: float
    start: float
    end: float


@dataclass(frozen=True, slots=True)
class Resampler:
    mode: Interpolation
    coordinates: Coordinates
    rounding: Rounding
    cubic_a: float
    exclude_outside: bool
    antialias: bool
    extrapolation_value: float

    def taps(self, stretch: Stretch) -> int:
        if self.mode == "nearest":
            return 1
        return 2 * ceil(TAPS[self.mode] / 2 / self._narrowing(stretch))

    def resize(self, x: Array, stretches: Sequence[Stretch], out: Array) -> None:
        """One axis at a time, in the order given."""
        if self.mode != "nearest":
            x = widen(x) if x.dtype.kind not in "iu" else x.astype(np.float64)
        for stretch in stretches:
            direct = stretch is stretches[-1] and x.dtype == out.dtype
            x = self._along(x, stretch, out if direct else None)
        if x is not out:
            if x.dtype != out.dtype and out.dtype.kind in "iu":
                x = np.clip(np.rint(x), np.iinfo(out.dtype).min, np.iinfo(out.dtype).max)
            out[...] = x
        if self.coordinates == "tf_crop_and_resize":
            for stretch in stretches:
                positions = self._positions(stretch)
                outside = (positions < 0) | (positions > stretch.pixels - 1)
                np.moveaxis(out, stretch.axis, 0)[outside] = np.array(self.extrapolation_value)

    def gradient(self, dy: Array, stretches: Sequence[Stretch]) -> Array:
        for stretch in stretches:
            dy = spread_along(dy, stretch.axis, *self._table(stretch), stretch.pixels)
        return dy

    def _table(self, stretch: Stretch) -> tuple[Array, Array]:
        """Pixels and their weights, [tap, output]. Pixels outside are the caller's to clamp."""
        positions, taps = self._positions(stretch), self.taps(stretch)
        if self.mode == "nearest":
            return self._nearest(positions, stretch.scale)[None], np.ones((1, len(positions)))
        pixels = np.floor(positions).astype(np.intp) + np.arange(taps)[:, None] + (1 - taps // 2)
        weights = _weight(self.mode, (pixels - positions) * self._narrowing(stretch), self.cubic_a)
        if self.exclude_outside:
            weights *= (pixels >= 0) & (pixels < stretch.pixels)
        totals = weights.sum(0)
        weights /= np.where(totals == 0, 1, totals)
        return pixels, weights

    def _along(self, x: Array, stretch: Stretch, out: Array | None) -> Array:
        (pixels, weights), axis, taps = self._table(stretch), stretch.axis, self.taps(stretch)
        if self.mode == "nearest":
            return x.take(pixels[0], axis, out, mode="clip")
        weights = weights.astype(x.dtype).reshape(taps, -1, *[1] * (x.ndim - 1 - axis))
        total: Array = x.take(pixels[0], axis, out, mode="clip")
        total *= weights[0]
        term = np.empty_like(total)
        for tap in range(1, taps):
            x.take(pixels[tap], axis, term, mode="clip")
            term *= weights[tap]
            total += term
        return total

    def _narrowing(self, stretch: Stretch) -> float:
        return min(1, stretch.scale) if self.antialias else 1

    def _positions(self, stretch: Stretch) -> Array:
        """Where each output lies among the pixels. As on a device, float32 decides near ties."""
        _, pixels, outputs, *rest = stretch
        scale, start, end = np.float32(rest[0]), np.float32(rest[1]), np.float32(rest[2])
        i = np.arange(outputs, dtype=np.float32)
        match self.coordinates:
            case "asymmetric":
                return i / scale
            case "tf_half_pixel_for_nn":
                return (i + 0.5) / scale
            case "align_corners":
                return i * (pixels - 1) / max(1, outputs - 1)
            case "tf_crop_and_resize" if outputs == 1:
                return i + (start + end) / 2 * (pixels - 1)
            case "tf_crop_and_resize":
                return start * (pixels - 1) + i * (end - start) * (pixels - 1) / (outputs - 1)
            case "pytorch_half_pixel" if outputs == 1:
                return i
            case "half_pixel_symmetric":
                return pixels / 2 * (1 - outputs / (scale * pixels)) + (i + 0.5) / scale - 0.5
        return (i + 0.5) / scale - 0.5

    def _nearest(self, positions: Array, scale: float) -> Array:
        shifted = positions.astype(np.float64)
        shifted += {"round_prefer_floor": -0.5, "round_prefer_ceil": 0.5}.get(self.rounding, 0)
        up = self.rounding in ("ceil", "round_prefer_floor")
        up |= self.rounding == "by_direction" and scale < 1
        return np.asarray((np.ceil if up else np.floor)(shifted), np.intp)


class RatioResampler(Resampler):
    """Multiplies by the ratio of pixels to outputs, as Paddle does. Ties then fall as Paddle's."""

    def _positions(self, stretch: Stretch) -> Array:
        i = np.arange(stretch.outputs, dtype=np.float32)
        if self.coordinates == "align_corners":
            return i * np.float32((stretch.pixels - 1) / max(1, stretch.outputs - 1))
        ratio = np.float32(1 / stretch.scale)
        return i * ratio if self.coordinates == "asymmetric" else (i + 0.5) * ratio - 0.5


def spread_along(dy: Array, axis: int, pixels: Array, weights: Array, size: int) -> Array:
    """The adjoint of summing `weights` of `pixels`, both [tap, output], along an axis."""
    rows = np.moveaxis(dy, axis, 0)
    total = np.zeros((size, *rows.shape[1:]), dy.dtype)
    for places, shares in zip(pixels.clip(0, size - 1), weights.astype(dy.dtype), strict=True):
        used = shares != 0
        np.add.at(total, places[used], rows[used] * shares[used].reshape(-1, *[1] * (dy.ndim - 1)))
    return np.moveaxis(total, 0, axis)


@dataclass(frozen=True, slots=True)
class Sampler:
    """Reads an image [C, *pixels] at positions [rank, n], which count in pixels."""

    mode: Interpolation = "linear"
    border: Border = "zeros"
    align_corners: bool = False

    def positions(self, grid: Array, image: Shape) -> Array:
        """Those of the points [n, rank], which run from -1 to 1, last axis first."""
        along, size = widen(grid).T[::-1] + 1, np.array(image, widen(grid).dtype)[:, None]
        return np.asarray(along / 2 * (size - 1) if self.align_corners else (along * size - 1) / 2)

    def sample(self, x: Array, positions: Array) -> Array:
        flat = widen(x).reshape(len(x), -1)
        out = np.zeros((len(x), positions.shape[1]), flat.dtype)
        for pixels, weights, _ in self._corners(positions, x.shape[1:]):
            term = flat.take(pixels, 1)
            term *= prod(weights)
            out += term
        return out

    def gradients(self, x: Array, positions: Array, dy: Array) -> tuple[Array, Array]:
        """Those of a nearest or linear `sample`, in x and in the positions."""
        flat = x.reshape(len(x), -1)
        dx, moves = np.zeros(flat.shape, dy.dtype), np.zeros(positions.shape, dy.dtype)
        for pixels, weights, slopes in self._corners(positions, x.shape[1:]):
            np.add.at(dx.T, pixels, (dy * prod(weights)).T)
            pull = (flat.take(pixels, 1) * dy).sum(0)
            for axis, slope in enumerate(slopes):
                moves[axis] += pull * slope * prod(weights[:axis] + weights[axis + 1 :])
        return dx.reshape(x.shape), moves

    def _corners(
        self, positions: Array, image: Shape
    ) -> Iterator[tuple[Array, tuple[Array, ...], tuple[Array, ...]]]:
        for corner in product(*map(self._taps, positions, image)):
            pixels, weights, slopes = zip(*corner, strict=True)
            yield np.asarray(np.ravel_multi_index(pixels, image, mode="clip")), weights, slopes

    def _taps(self, positions: Array, size: int) -> list[tuple[Array, Array, Array]]:
        """The pixels and weights of each tap, and the slopes of linear weights."""
        positions, mode, taps = np.clip(positions, -(2**30), 2**30), self.mode, []
        if mode == "nearest":
            positions = np.rint(positions)
        for offset in range(TAPS[mode]):
            place = np.floor(positions) + (offset - (mode == "cubic"))
            weights, pixels = _weight(mode, place - positions, -0.75), place.astype(np.intp)
            slopes = np.array((2 * offset - 1) * (mode == "linear"))
            if self.border == "zeros":
                inside = (pixels >= 0) & (pixels < size)
                weights, slopes = weights * inside, slopes * inside
            elif self.border == "reflection":
                period = max(1, 2 * (size - self.align_corners))
                pixels %= period
                pixels = np.where(pixels < size, pixels, period - pixels - (not self.align_corners))
            taps.append((pixels, weights, slopes))
        return taps


def sample_grid(
    x: Array, grid: Array, mode: Interpolation, border: Border, align_corners: bool
) -> Array:
    """An image [C, *pixels] at the points [n, rank], which run from -1 to 1, last axis first."""
    sampler = Sampler(mode, border, align_corners)
    return sampler.sample(x, sampler.positions(grid, x.shape[1:]))


def _weight(mode: Interpolation, offsets: Array, a: float) -> Array:
    """A tent, or Keys' cubic with the slope `a` at one pixel's distance."""
    d = np.abs(offsets)
    if mode != "cubic":
        return np.asarray(np.maximum(1 - d, 0))
    far = a * (d - 1) * np.square(np.minimum(d - 2, 0))
    return np.asarray(np.where(d <= 1, 1 + d * d * ((a + 2) * d - (a + 3)), far))
