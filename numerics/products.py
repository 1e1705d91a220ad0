"""Sums of products at each precision that a matrix engine has, all through BLAS."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from xpusim.numerics.arrays import Array
from xpusim.numerics.halves import widen
from xpusim.numerics.quantisation import (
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


def usable_max(max_buffer: Array) -> np.float32:
    """The limit that a max buffer gives, raised so that a tensor of zeros has a finite scale."""
    return max(max_magnitude(max_buffer), _SMALLEST_MAX)


def int16_levels(x: Array, limit: np.float32, rounds: bool) -> Array:
    """A float operand on the int16 scale; a reference run neither rounds nor clamps it."""
    return (quantise if rounds else scaled)(widen(x), limit)


def int16_sums(
    contract: Contraction,
    a: Array,
    a_limit: np.float32,
    b: Array,
    b_limit: np.float32,
    rounds: bool = True,
) -> Array:
    """The float32 result for operands on the int16 scale, each with the max that scaled it."""
    sums, scale = _exact_sums(contract, a, b), product_scale(a_limit, b_limit)
    if not rounds or scale < np.finfo(np.float32).tiny:  # too small a scale has lost its digits
        return (sums * (exact_step(a_limit) * exact_step(b_limit))).astype(np.float32)
    total = sums.astype(np.float32)
    total *= scale
    return total


def matrix_product(trans_a: bool, trans_b: bool) -> Contraction:
    """NumPy's matmul, for operands of which either may be stored transposed."""
    return lambda a, b: np.matmul(a.mT if trans_a else a, b.mT if trans_b else b)


def _exact_sums(contract: Contraction, a: Array, b: Array) -> Array:
    # float64 holds these sums exactly, and unlike int64 has a BLAS.
    return contract(a.astype(np.float64, copy=False), b.astype(np.float64, copy=False))
