"""Telling a mask that has overflowed to minus infinity from a result that has."""

from collections.abc import Mapping

import numpy as np
from ml_dtypes import finfo

from xpusim.devices.request import Access, Request
from xpusim.numerics.arithmetic import broadcast_shape
from xpusim.numerics.arrays import Array
from xpusim.sim.work import Convolution, Gemm

# A score may already have been added to a mask, and have moved it by this share.
_SLACK = 2**-9
# What float32 models write for a mask, which no float16 can hold.
_WIDE_MASK = 1e9


def explain_overflow(request: Request, out: Access, arrays: Mapping[str, Array]) -> bool:
    """Whether each minus infinity in a result lies where an operand holds a mask."""
    work, result = request.work, arrays[out.operand]
    factors = (work.a, work.b) if isinstance(work, Gemm | Convolution) else ()
    unexplained = result == -np.inf
    for access in request.accesses:
        operand = arrays[access.operand]
        if (
            access.region.dtype.is_float
            and not (access.writes or access.operand in factors)
            and broadcast_shape(operand.shape, result.shape) == result.shape
        ):
            is_subtracted = request.name == "subtract" and access.operand == "y"
            unexplained = unexplained & ~_is_mask(-operand if is_subtracted else operand, result)
    return not unexplained.any()


def _is_mask(operand: Array, result: Array) -> Array:
    """Where it holds about the least number of its own type or of the result's."""
    wide = operand.astype(np.promote_types(operand.dtype, np.float32), copy=False)
    found = wide <= -_WIDE_MASK if result.dtype == np.float16 else np.zeros(wide.shape, bool)
    for dtype in {operand.dtype, result.dtype}:
        least = float(finfo(dtype).min)  # type: ignore[no-untyped-call]
        found = found | ((wide >= np.float64(least)) & (wide <= np.float64(least * (1 - _SLACK))))
    return np.asarray(found)
