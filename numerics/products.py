"""Sums of products at each precision that a matrix engine has, all through BLAS."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from xpusim.numerics.arrays import Array
from xpusim.numerics.halves import widen
from xpusim.numerics.quantisation import (
    INT16_LIMIT,
    exact_step,
    max_magnitude,
    product_scale,
    quantise,
    scaled,
)

# A matrix product or a convolution of two float arrays of one type, giving a new array.
Contraction: TypeAlias = Callable[[Array, Array], Array]

_TF32_DROPPED_BITS = 13
_SMALLEST_MAX = np.float32(1e-30)


def round_to_tf32(x: Array) -> Array:
    """float32 with 10 mantissa bits. Ties go away from zero, as in CUDA's `cvt.rna`."""
    bits = x.view(np.uint32) + np.uint32(1 << _TF32_DROPPED_BITS - 1)
    bits &= np.uint32(2**32 - 2**_TF32_DROPPED_BITS)
    return np.where(np.isnan(x), x, bits.view(np.float32))


def native_sums(contract: Contraction, a: Array, b: Array, tf32: bool = False) -> Array:
    """int8 is summed in int32, and 16-bit floats in float32."""
    if a.dtype == np.int8:
        # Through int64, so that a sum too large for int32 wraps.
        return _exact_sums(contract, a, b).astype(np.int64).astype(np.int32)
    prepare = round_to_tf32 if tf32 else widen
    return contract(prepare(a), prepare(b))


class Int16Operand(NamedTuple):
    """A factor of an int16 product, with the magnitude `limit` that stands for 32767.

    `values` are floats, or int16 levels. Levels may come with what they were before rounding.
    """

    values: Array
    limit: np.float32
    unrounded: Array | None = None

    @classmethod
    def of(cls, values: Array, max_buffer: Array, unrounded: Array | None = None) -> "Int16Operand":
        limit = max_magnitude(widen(max_buffer))
        if values.dtype == np.int16:
            return cls(values, limit, unrounded)
        return cls(widen(values), max(limit, _SMALLEST_MAX))  # so that zeros have a finite scale

    @property
    def is_quantised(self) -> bool:
        return self.values.dtype == np.int16

    def levels(self, rounds: bool = True) -> Array:
        """Its values on the int16 scale. A reference run neither rounds nor clamps them."""
        if not self.is_quantised:
            return (quantise if rounds else scaled)(self.values, self.limit)
        return self.values if rounds or self.unrounded is None else self.unrounded

    def rounded(self) -> Array:
        """The floats that its levels stand for."""
        return np.asarray(self.levels() * (self.limit / INT16_LIMIT))


def int16_sums(
    contract: Contraction, a: Int16Operand, b: Int16Operand, rounds: bool = True
) -> Array:
    """The float32 result of an int16 product, or without `rounds` its reference."""
    if not (rounds or a.is_quantised or b.is_quantised):
        return contract(a.values, b.values)
    sums = _exact_sums(contract, a.levels(rounds), b.levels(rounds))
    scale = product_scale(a.limit, b.limit)
    if not rounds or scale < np.finfo(np.float32).tiny:  # too small a scale has lost its digits
        return (sums * (exact_step(a.limit) * exact_step(b.limit))).astype(np.float32)
    total = sums.astype(np.float32)
    total *= scale
    return total


def matrix_product(trans_a: bool, trans_b: bool) -> Contraction:
    """NumPy's matmul, for operands of which either may be stored transposed."""
    return lambda a, b: np.matmul(a.mT if trans_a else a, b.mT if trans_b else b)


def _exact_sums(contract: Contraction, a: Array, b: Array) -> Array:
    # float64 holds these sums exactly, and unlike int64 has a BLAS.
    return contract(a.astype(np.float64, copy=False), b.astype(np.float64, copy=False))
