"""Checks that need values: new NaNs and infinities, and results that differ from a reference."""

from collections.abc import Mapping
from math import isfinite
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from xpusim.devices.checks import masks
from xpusim.devices.checks.collector import Checks
from xpusim.devices.request import Request
from xpusim.memory.dtypes import DType, as_dtype
from xpusim.memory.findings import Kind
from xpusim.numerics.arrays import Array

# All of a 16-bit float's exponent bits. NumPy tests these types for NaN ten times more slowly.
_EXPONENT = {"float16": 0x7C00, "bfloat16": 0x7F80}
_DEFAULT_TOLERANCE = {"float64": 1e-9, "float32": 2e-5, "float16": 2e-3, "bfloat16": 2e-2}


def compute_watching(checks: Checks, request: Request, arrays: Mapping[str, Any]) -> None:
    """Run a launch's computation, and warn if it is the first to make a NaN or an infinity."""
    assert request.compute is not None
    reads, outputs, overwritten = [], [], set()
    for access in request.accesses:
        if access.reads:
            reads.append(access)
        if access.writes:
            overwritten.add(access.allocation)
            if access.region.buffer.dtype.is_float:
                outputs.append(access)
    if not (reads and checks.wants(Kind.NON_FINITE)):
        outputs = []
    # Inputs are looked at only once an output is bad, except those about to be overwritten.
    given: set[str] = set()
    for access in reads if outputs else ():
        if access.allocation in overwritten and access.region.dtype.is_float:
            given |= non_finite_kinds(arrays[access.operand])
    flags: dict[str, int] = {}
    with np.errstate(all="ignore", over="call", divide="call", call=flags.__setitem__):
        request.compute(**arrays)
    for access in outputs:
        if made := non_finite_kinds(arrays[access.operand]):
            for each in reads:
                if each.allocation not in overwritten and each.region.dtype.is_float:
                    given |= non_finite_kinds(arrays[each.operand])
                if each.allocation.unrounded is not None:
                    given |= non_finite_kinds(each.allocation.unrounded)
            if given - {"-inf"}:
                return
            # Minus infinity is a mask's, if it was given or was written without any overflow.
            made -= {"-inf", "inf"} if given else set() if flags else {"-inf"}
            if "-inf" in made and masks.explain_overflow(request, access, arrays):
                made.remove("-inf")
            if made:
                message = (
                    f"{request.name} turns finite input into {' and '.join(sorted(made))} in "
                    f"'{access.allocation.name}'."
                )
                checks.report(Kind.NON_FINITE, message, access.allocation)
                return


def non_finite_kinds(array: Array) -> set[str]:
    if array.itemsize == 2 and (exponent := _EXPONENT.get(array.dtype.name)):
        finite = (array.view(np.uint16) & 0x7FFF).max(initial=0) < exponent
    else:
        # A finite sum of squares settles it in one pass through BLAS, with no temporary.
        is_plain = array.dtype.char in "fd" and array.flags.c_contiguous
        finite = (is_plain and isfinite(np.vdot(array, array))) or np.isfinite(array).all()
    if finite:
        return set()
    found = {"NaN": np.isnan(array), "inf": array == np.inf, "-inf": array == -np.inf}
    return {name for name, mask in found.items() if mask.any()}


def default_rtol(dtype: DType) -> float:
    return _DEFAULT_TOLERANCE.get(dtype.name, 0)


def difference(
    got: Array, expected: ArrayLike, rtol: float | None, atol: float | None, least_peak: float = 0
) -> str | None:
    """How a result differs from a reference by more than `atol + rtol * |expected|`, if it does.

    `rtol` defaults by the result's type, and `atol` to `rtol` of the reference's peak.
    """
    want = np.asarray(expected)
    if want.shape != got.shape and want.ndim:
        return f"has shape {list(got.shape)}, but the reference has {list(want.shape)}"
    want = np.broadcast_to(want, got.shape)
    rtol = default_rtol(as_dtype(got.dtype)) if rtol is None else rtol
    with np.errstate(all="ignore"):
        a, b = got.astype(np.float64), want.astype(np.float64)
        if atol is None:
            atol = rtol * float(np.abs(b[np.isfinite(b)]).max(initial=least_peak))
        if rtol == atol == 0 and got.dtype.kind in "iub":
            wrong = np.asarray(got != want)  # float64 would blur large integers
        else:
            wrong = ~np.isclose(a, b, rtol, atol, equal_nan=True)
        if not wrong.any():
            return None
        error = np.where(wrong, np.nan_to_num(np.abs(a - b), nan=np.inf), -1)
    worst = tuple(map(int, np.unravel_index(error.argmax(), error.shape)))
    return (
        f"differs from the reference in {wrong.sum():,} of {wrong.size:,} elements; the worst, at "
        f"{list(worst)}, is {a[worst]:.7g} and should be {b[worst]:.7g} "
        f"(rtol {rtol:g}, atol {atol:.3g})"
    )
