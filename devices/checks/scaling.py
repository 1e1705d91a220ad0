"""Checks on what a tensor loses when all of it is scaled by its largest magnitude."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from xpusim.devices.checks.collector import Checks
from xpusim.devices.checks.values import oddities
from xpusim.devices.numerics.halves import widen
from xpusim.memory.allocation import Allocation
from xpusim.memory.dtypes import Array, Shape
from xpusim.memory.findings import Kind

# A value within this many steps of 0 keeps at most four of int16's fifteen bits.
COARSE_STEPS = 16
# A product has suffered if this share of its results are each off by this much. A trained layer's
# dead channels can account for 30%, and do no harm.
_SPOILT_SHARE, _TOLERANCE = 0.4, 0.02
# Fewer values than this can all be tiny by chance.
_LEAST_ROW = 4
_SAMPLE, _LEAST_SAMPLED = 1024, 32
FIX = "Use --precision float32 to avoid it."


class Factor(NamedTuple):
    """An operand before it is rounded to whole `step`s.

    `row_axes` are those that one row or one image spans; a weight has none.
    """

    values: Array
    step: float
    allocation: Allocation | None
    row_axes: Shape | None = None

    @property
    def name(self) -> str:
        return f"'{self.allocation.name}'" if self.allocation else "a tile"


def check_product(
    checks: Checks, name: str, factors: Iterable[Factor], got: Array, exact: Callable[[], Array]
) -> None:
    if checks.wants(Kind.QUANTIZATION_LOSS) and (loss := product_loss(factors, got, exact)):
        problem, allocation = loss
        message = f"{name} rounds to int16, with one scale for a tensor: {problem}. {FIX}"
        checks.report(Kind.QUANTIZATION_LOSS, message, allocation)


def product_loss(
    factors: Iterable[Factor], got: Array, exact: Callable[[], Array]
) -> tuple[str, Allocation | None] | None:
    """How rounding to int16 has spoilt `got`, if it has, and the buffer to blame.

    Most of a softmax is tiny and does no harm, so where most of a factor is, `exact` decides.
    """
    for factor in factors:
        values, step, allocation, row_axes = factor
        peaks = _peaks(values, row_axes)
        problem = _not_finite(factor, peaks) or _lost_rows(factor, peaks)
        if not problem and mostly_coarse(values, step):
            problem = _spoilt_results(factor.name, got, exact())
        if problem:
            return problem, allocation
    return None


def check_quantised(
    checks: Checks, name: str, factor: Factor, coarse_steps: float, fix: str
) -> bool:
    """Warn of a loss that shows with no result to judge by, and say whether there was one."""
    if not checks.wants(Kind.QUANTIZATION_LOSS):
        return False
    values, step, allocation, _ = factor
    problem = _not_finite(factor, _peaks(values, None))
    if not problem and mostly_coarse(values, step, coarse_steps):
        kept = int(np.count_nonzero(np.abs(values) > coarse_steps * step))
        lost = int(np.count_nonzero(values)) - kept
        if lost > 1 and kept <= max(1, lost // 1000):
            problem = (
                f"a step is {step:.3g}, which is too coarse for all but {kept:,} of the "
                f"{lost + kept:,} non-zero values of {factor.name}"
            )
    if problem:
        message = f"{name} has one scale for a tensor: {problem}. {fix}"
        checks.report(Kind.QUANTIZATION_LOSS, message, allocation)
    return bool(problem)


def is_at_risk(values: Array, step: float) -> bool:
    """Whether `check_product` could find fault with a weight, which must then be kept unrounded."""
    return not np.isfinite(_peaks(values, None)) or mostly_coarse(values, step)


def mostly_coarse(values: Array, step: float, steps: float = COARSE_STEPS) -> bool:
    """Whether half of the non-zero values, or of a sample of them, are within a few steps of 0."""
    flat = values.reshape(-1)
    sample = flat
    if flat.size > _SAMPLE:  # steps of the golden ratio fall in with no row's length
        sample = flat[(np.arange(_SAMPLE) * 0.6180339887 % 1 * flat.size).astype(np.intp)]
    sample = sample[sample != 0]
    if len(sample) < _LEAST_SAMPLED:
        sample = flat[flat != 0]
    return 0 < len(sample) <= 2 * int(np.count_nonzero(np.abs(sample) <= steps * step))


def _peaks(values: Array, axes: Shape | None) -> Array:
    """The largest magnitudes, which are NaN wherever a value is."""
    high, low = (f.reduce(values, axes, initial=0, keepdims=True) for f in (np.maximum, np.minimum))
    return np.asarray(np.maximum(high, -low))


def _not_finite(factor: Factor, peaks: Array) -> str | None:
    name = factor.name
    if not np.isfinite(peaks).all():
        if oddities(factor.values) == {"NaN"}:
            return f"{name} holds a NaN, which no integer can stand for"
        return f"{name} holds an infinity, which leaves no scale for its other values"
    return None if np.isfinite(factor.step) else f"the max of {name} is given as infinity"


def _lost_rows(factor: Factor, peaks: Array) -> str | None:
    values, step, _, axes = factor
    lost = (peaks > 0) & (peaks <= step / 2)
    if axes is None or not lost.any():
        return None
    lost &= np.count_nonzero(values, axes, keepdims=True) >= _LEAST_ROW
    if not lost.any():
        return None
    return (
        f"{factor.name} reaches {peaks.max():.6g}, so a step is {step:.3g}, and "
        f"{lost.sum():,} of its {lost.size:,} {'rows' if len(axes) == 1 else 'images'} round to "
        "all zeros"
    )


def _spoilt_results(name: str, got: Array, exact: Array) -> str | None:
    got, exact = widen(got), widen(exact)
    spoilt = np.count_nonzero(np.abs(got - exact) > _TOLERANCE * np.abs(exact))
    if not spoilt or spoilt < _SPOILT_SHARE * np.count_nonzero((got != 0) | (exact != 0)):
        return None
    return (
        f"most values of {name} are under 1/{32768 // COARSE_STEPS:,} of its max, "
        f"and {spoilt:,} of the {got.size:,} results are off by more than {_TOLERANCE:.0%}"
    )
