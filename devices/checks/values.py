"""Checks that need values: new NaNs and infinities, and results that differ from a reference."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from xpusim.devices.checks.collector import Checks
from xpusim.devices.request import Access, Request
from xpusim.memory.dtypes import DType, as_dtype
from xpusim.memory.findings import Kind
from xpusim.numerics.arrays import Array

# All of a 16-bit float's exponent bits. NumPy tests these types for NaN ten times more slowly.
_EXPONENT = {"float16": 0x7C00, "bfloat16": 0x7F80}
_DEFAULT_TOLERANCE = {"float64": 1e-9, "float32": 2e-5, "float16": 2e-3, "bfloat16": 2e-2}


def compute_watching(checks: Checks, request: Request, arrays: Mapping[str, Array | None]) -> None:
    """Run a launch's computation, and warn if it is the first to make a NaN or an infinity."""

    def floats(accesses: list[Access]) -> list[tuple[Access, Array]]:
        pairs = ((access, arrays[access.operand]) for access in accesses)
        return [
            (access, a) for access, a in pairs if a is not None and access.region.dtype.is_float
        ]

    reads = [access for access in request.accesses if access.reads]
    writes = [access for access in request.accesses if access.writes]
    outputs = floats(writes) if reads and checks.wants(Kind.NON_FINITE) else []
    inputs = floats(reads) if outputs else []
    # Inputs are looked at only once an output is bad, except those about to be overwritten.
    overwritten = {access.allocation for access in writes}
    before = {
        a.operand: non_finite_kinds(array) for a, array in inputs if a.allocation in overwritten
    }
    flags: set[str] = set()
    with np.errstate(
        all="ignore", over="call", divide="call", call=lambda flag, _: flags.add(flag)
    ):
        assert request.compute is not None
        request.compute(**arrays)
    for access, array in outputs:
        if made := non_finite_kinds(array):
            given = set[str]().union(
                *(
                    before[a.operand] if a.operand in before else non_finite_kinds(x)
                    for a, x in inputs
                )
            )
            for each in reads:
                if each.allocation.unrounded is not None:
                    given |= non_finite_kinds(each.allocation.unrounded)
            if given - {"-inf"}:
                return
            # Minus infinity is a mask's, if it was given or was written without any overflow.
            made -= {"-inf", "inf"} if given else set() if flags else {"-inf"}
            if made:
                message = (
                    f"{request.name} turns finite input into {' and '.join(sorted(made))} in "
                    f"'{access.allocation.name}'."
                )
                checks.report(Kind.NON_FINITE, message, access.allocation)
                return


def non_finite_kinds(array: Array) -> set[str]:
    if exponent := _EXPONENT.get(array.dtype.name):
        finite = (array.view(np.uint16) & 0x7FFF).max(initial=0) < exponent
    else:
        finite = np.isfinite(array).all()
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
