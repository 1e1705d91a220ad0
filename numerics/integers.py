"""Exact integer sums through BLAS, and linear quantisation: q stands for (q - zero) * scale."""

from collections.abc import Iterable
from math import prod
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from xpusim.numerics.arrays import Array
from xpusim.numerics.halves import widen
from xpusim.numerics.narrow import level_range, narrowed, widened
from xpusim.numerics.products import Contraction


def exact_sums(
    contract: Contraction,
    a: Array,
    a_zero: Array | None,
    b: Array,
    b_zero: Array | None,
    depth: int,
) -> Array:
    """Sums of `depth` products of (a - a_zero) and (b - b_zero), which wrap only past 64 bits."""
    a, b = (
        x if zero is None else np.subtract(x, zero, dtype=np.int16)
        for x, zero in ((a, a_zero), (b, b_zero))
    )
    bound = depth * _magnitude(a) * _magnitude(b)
    # A float holds every whole number up to 2 ** (its significand's bits), and has a BLAS.
    dtype = np.float32 if bound <= 2**24 else np.float64 if bound <= 2**53 else np.int64
    return contract(a.astype(dtype), b.astype(dtype)).astype(
        np.int32 if bound < 2**31 else np.int64
    )


def requantise(
    sums: Array, bias: Array | None, scale: Array | None, zero_point: Array | None, out: Array
) -> None:
    """Store the sums plus the bias, or with a scale the levels for them. Spoils `sums`."""
    if bias is not None:
        sums += bias
    if scale is None:
        out[...] = sums
    else:
        wrapped = sums.astype(np.int32, copy=False)
        _saturate(np.multiply(wrapped, scale, dtype=np.float32), zero_point, out)


def rescale(sums: Array, bias: Array | None, scales: Iterable[Array | None], out: Array) -> None:
    """Store the floats for the sums. An integer bias is one of them, and a float one is not."""
    if bias is not None and bias.dtype.kind == "i":
        sums, bias = sums + bias, None
    scale = prod((each for each in scales if each is not None), start=np.ones((), np.float32))
    np.multiply(sums.astype(np.int32, copy=False), scale, out=out, dtype=np.float32)
    if bias is not None:
        out += bias


def quantise_linear(
    x: Array,
    scale: Array,
    zero_point: Array | None,
    division: DTypeLike,
    out: Array,
    saturate: bool = True,
) -> None:
    """Store the levels for x, which is divided in the type `division`."""
    ratio = x.astype(division, copy=False) / widened(scale).astype(division, copy=False)
    _store_levels(widen(np.asarray(ratio)), zero_point, out, saturate)


def quantise_symmetric(rows: Array, dtype: np.dtype[Any], block: int) -> tuple[Array, Array]:
    """A matrix's levels, and for each block of a row the scale that fills the type's range."""
    wide, levels = widen(rows).astype(np.float32), np.empty(rows.shape, dtype)
    starts = np.arange(0, rows.shape[1], block)
    largest = np.fmax.reduceat(np.abs(wide), starts, axis=1) if rows.size else wide[:, starts]
    scales = np.where(largest > 0, largest / np.float32(level_range(dtype)[1]), np.float32(1))
    wide /= scales if len(starts) == 1 else scales.repeat(block, 1)[:, : rows.shape[1]]
    _store_levels(wide, None, levels, True)
    return levels, scales


def dequantise(x: Array, scale: Array, zero_point: Array | None, out: Array) -> None:
    centred: Array = widened(x).astype(np.float64 if x.itemsize > 2 else np.float32)
    if zero_point is not None:
        centred -= widen(widened(zero_point))
    np.multiply(centred, widen(widened(scale)), out=out, casting="unsafe")


def add_levels(
    terms: Iterable[tuple[Array, Array, Array | None]],
    scale: Array,
    zero_point: Array | None,
    out: Array,
) -> None:
    """Store the levels for a sum of terms, each of which is levels, a scale and a zero point.

    As in runtimes, it is taken in the result's steps. Calibration often makes one scale twice
    another, and the ties that follow would not survive a trip through the values.
    """
    total = np.zeros(out.shape) + (0 if zero_point is None else zero_point)
    for levels, step, zero in terms:
        total += np.subtract(levels, 0 if zero is None else zero, dtype=np.float64) * (step / scale)
    _saturate(np.asarray(total, np.float32), None, out)


def range_parameters(x: Array, scale: Array, zero_point: Array) -> None:
    """Store the scale and zero point that spread the range of x, and 0, over 0 to 255."""
    low, high = x.min(initial=0), x.max(initial=0)
    scale[...] = (high - low) / 255 or 1
    _saturate(np.asarray(-low / scale), None, zero_point)


def _store_levels(ratio: Array, zero_point: Array | None, out: Array, saturate: bool) -> None:
    zero_point = None if zero_point is None else widened(zero_point)
    if "float" in out.dtype.name:
        out[...] = narrowed(
            ratio if zero_point is None else ratio + zero_point, out.dtype, saturate
        )
    elif out.dtype.kind in "iu":
        _saturate(ratio, zero_point, out)
    else:
        _saturate(ratio, zero_point, whole := np.empty(out.shape, np.int8))
        low, high = level_range(out.dtype)
        out[...] = whole.clip(int(low), int(high)).astype(out.dtype)


def _saturate(ratio: Array, zero_point: Array | None, out: Array) -> None:
    """Round half to even, add the zero point, and clamp to the type of `out`. Spoils `ratio`."""
    np.rint(ratio, out=ratio)
    if out.itemsize > 2:  # float32 cannot hold the limits
        ratio = ratio.astype(np.float64)
    if zero_point is not None:
        ratio += zero_point
    limits = np.iinfo(out.dtype)
    np.fmax(ratio, limits.min, out=ratio)  # NaN becomes the lowest level
    np.minimum(ratio, limits.max, out=out, casting="unsafe")


def _magnitude(x: Array) -> int:
    return max(int(x.max(initial=0)), -int(x.min(initial=0)))
