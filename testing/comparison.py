"""Comparing a kernel's outputs with its reference's, and judging what that proves."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from xpusim.devices.checks.values import default_rtol, difference
from xpusim.memory import DType, as_dtype
from xpusim.numerics.arrays import Array
from xpusim.testing.coverage import Gap
from xpusim.testing.operands import flat, parameter_of

# What float64 leaves of sums that cancel.
_NOISE = 1e-12


@dataclass(frozen=True)
class Agreement:
    """`gaps` has each output, with None if a wrong value in it would have been seen."""

    problem: str | None = None
    gaps: Mapping[str, Gap | None] = field(default_factory=dict)


def compare(
    results: Mapping[str, Array],
    expected: Any,
    *,
    is_list: bool,
    dtype: DType,
    rtol: float | None,
    atol: float | None,
) -> Agreement:
    """A reference gives the first output, the first few, or some by name; of a list, all."""
    if not isinstance(expected, Mapping):
        listed = _is_list_of_arrays(expected) and (is_list or len(expected) == len(results) > 1)
        values = tuple(expected) if listed or isinstance(expected, tuple) else (expected,)
        if len(values) > len(results) or (listed and len(values) < len(results)):
            return Agreement(
                f"It gave {len(results)} outputs, but the reference gave {len(values)}."
            )
        names = dict.fromkeys(parameter_of(name) for name in results)
        expected = dict(zip(names, values, strict=False))
    gaps: dict[str, Gap | None] = dict.fromkeys(results, Gap.NOT_GIVEN)
    for name, wanted in expected.items():
        if wanted is None:
            continue
        parts = {name: wanted} if name in results else flat({name: wanted})
        if parts.keys() != {each for each in results if name in (each, parameter_of(each))}:
            return Agreement(
                f"The reference gives {', '.join(parts)}, but its outputs are {', '.join(results)}."
            )
        for part, want in parts.items():
            got, relative = results[part], rtol
            # A result in a narrower type than the inputs' does not earn a looser tolerance.
            if relative is None and dtype.is_float:
                relative = min(default_rtol(dtype), default_rtol(as_dtype(got.dtype)))
            # Inputs are of order one, so a result that cancels is judged on that scale.
            if problem := difference(got, want, relative, atol, least_peak=1):
                return Agreement(f"'{part}' {problem}.")
            gaps[part] = _gap(got, np.asarray(want, np.float64), relative, atol)
    return Agreement(gaps=gaps)


def _is_list_of_arrays(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(v, np.ndarray | np.generic) for v in value)


def _gap(got: Array, want: Array, rtol: float | None, atol: float | None) -> Gap | None:
    """Why a match says nothing about the kernel, if it does not."""
    if not got.size:
        return Gap.EMPTY
    if np.isnan(want).all():
        return Gap.NAN
    if not (np.abs(want) > _NOISE).any():
        return None
    zeros = np.where(np.isnan(want), np.nan, np.zeros(got.shape))
    rtol = default_rtol(as_dtype(got.dtype)) if rtol is None else rtol
    if difference(zeros, want, rtol, atol, least_peak=1):
        return None
    # A small result still counts if it matches on its own scale.
    if difference(zeros, want, rtol, atol) and not difference(got, want, rtol, atol):
        return None
    return Gap.TOLERANCE
