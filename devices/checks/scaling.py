"""Checks on what a tensor loses when all of it is scaled by its largest magnitude."""

from collections.abc import Callable, Mapping, Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from xpusim.devices.checks.computing import COMPUTATION
from xpusim.devices.checks.values import non_finite_kinds
from xpusim.memory.allocation import Allocation
from xpusim.memory.findings import Kind
from xpusim.numerics.arrays import Array, Shape
from xpusim.numerics.halves import widen
from xpusim.numerics.products import Int16Operand

# A value within this many steps of 0 keeps at most four of int16's fifteen bits.
COARSE_STEPS = 16
# One within this many is off by about a tenth or more.
_FAINT_STEPS = 4
# The share of faint values that puts a product in doubt, and the share that does if all of its
# results are small beside the product of the two maxima.
_MANY_FAINT, _SOME_FAINT, _SMALL_RESULT = 1 / 20, 1 / 200, 1 / 128
# A product has suffered if a share of its results are each off by so much. The dead channels of a
# trained detector's worst layer come to 3%, 14% and 29%, and do no harm.
_SPOILT_SHARES = {0.5: 0.1, 0.1: 0.2, 0.02: 0.4}
# Fewer values than this can all be tiny by chance.
_LEAST_ROW = 4
_SAMPLE, _LEAST_SAMPLED = 1024, 32
FIX = "Use --precision float32 to avoid it."


class Factor(NamedTuple):
    """An operand as it is before being rounded to whole `step`s.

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
    operands: Mapping[str, Int16Operand],
    got: Array,
    exact: Callable[[], Array],
    row_axes: Shape | None = None,
) -> None:
    """Warn if rounding these operands of the current launch has spoilt its result."""
    launch = COMPUTATION.get()
    if launch.checks.wants(Kind.QUANTIZATION_LOSS):
        named = [(each, launch.region(key).buffer.allocation) for key, each in operands.items()]
        if loss := product_loss(named, got, exact, row_axes):
            problem, allocation = loss
            name = launch.request.name
            message = f"{name} rounds to int16, with one scale for a tensor: {problem}. {FIX}"
            launch.checks.report(Kind.QUANTIZATION_LOSS, message, allocation)


def product_loss(
    operands: Sequence[tuple[Int16Operand, Allocation | None]],
    got: Array,
    exact: Callable[[], Array],
    row_axes: Shape | None = None,
) -> tuple[str, Allocation | None] | None:
    """How rounding to int16 has spoilt `got`, if it has, and the buffer to blame.

    Most of a softmax is tiny and does no harm, so an operand only raises a doubt, and `exact`
    decides. `row_axes` are the first operand's.
    """
    # Only with two operands is a result a plain sum of products.
    reach = prod(float(each.limit) for each, _ in operands) if len(operands) == 2 else 0
    judged = False
    for position, (operand, allocation) in enumerate(operands):
        values = operand.unrounded if operand.is_quantised else operand.values
        if values is None:
            continue
        step = 1 if operand.is_quantised else float(operand.limit) / 32767
        factor = Factor(values, step, allocation, None if position else row_axes)
        peaks = _peaks(values, factor.row_axes)
        problem = _not_finite(factor, peaks) or _lost_rows(factor, peaks)
        if not (problem or judged):
            small = _peaks(widen(_sample(got)), None).item() < _SMALL_RESULT * reach
            if judged := is_in_doubt(values, step, _SOME_FAINT if small else _MANY_FAINT):
                problem = _spoilt_results(factor, got, exact())
        if problem:
            return problem, allocation
    return None


def check_quantised(
    operand: str, values: Array, step: float, coarse_steps: float, fix: str
) -> bool:
    """Warn of a loss that shows with no result to judge by, and say whether there was one."""
    launch = COMPUTATION.get()
    if not launch.checks.wants(Kind.QUANTIZATION_LOSS):
        return False
    factor = Factor(values, step, launch.region(operand).buffer.allocation)
    problem = _not_finite(factor, _peaks(values, None))
    if not problem and _share_within(_magnitudes(values), coarse_steps * step) >= 0.5:
        kept = int(np.count_nonzero(np.abs(values) > coarse_steps * step))
        lost = int(np.count_nonzero(values)) - kept
        if lost > 1 and kept <= max(1, lost // 1000):
            problem = (
                f"a step is {step:.3g}, which is too coarse for all but {kept:,} of the "
                f"{lost + kept:,} non-zero values of {factor.name}"
            )
    if problem:
        message = f"{launch.request.name} has one scale for a tensor: {problem}. {fix}"
        launch.checks.report(Kind.QUANTIZATION_LOSS, message, factor.allocation)
    return bool(problem)


def is_at_risk(values: Array, step: float) -> bool:
    """Whether `check_product` could find fault with a weight, which must then be kept unrounded."""
    return not np.isfinite(_peaks(values, None)) or is_in_doubt(values, step)


def is_in_doubt(values: Array, step: float, faint_share: float = _MANY_FAINT) -> bool:
    """Whether enough of the non-zero values are close to 0 for their product to be worth a look."""
    sample = _magnitudes(values)
    return (
        _share_within(sample, COARSE_STEPS * step) >= 0.5
        or _share_within(sample, _FAINT_STEPS * step) >= faint_share
    )


def _sample(values: Array) -> Array:
    if values.size <= _SAMPLE:
        return values.reshape(-1)
    # Steps of the golden ratio fall in with no row's length.
    return values.flat[(np.arange(_SAMPLE) * 0.6180339887 % 1 * values.size).astype(np.intp)]


def _magnitudes(values: Array) -> Array:
    """Those of the non-zero values, or of a sample of them."""
    sample = _sample(values)
    if np.count_nonzero(sample) < _LEAST_SAMPLED:
        sample = values
    return np.asarray(np.abs(sample[sample != 0]))


def _share_within(magnitudes: Array, limit: float) -> float:
    return int(np.count_nonzero(magnitudes <= limit)) / max(1, magnitudes.size)


def _peaks(values: Array, axes: Shape | None) -> Array:
    """The largest magnitudes, which are NaN wherever a value is."""
    high, low = (f.reduce(values, axes, initial=0, keepdims=True) for f in (np.maximum, np.minimum))
    return np.asarray(np.maximum(high, -low))


def _not_finite(factor: Factor, peaks: Array) -> str | None:
    name = factor.name
    if not np.isfinite(peaks).all():
        if non_finite_kinds(factor.values) == {"NaN"}:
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


def _spoilt_results(factor: Factor, got: Array, exact: Array) -> str | None:
    got, exact = widen(got), widen(exact)
    results = np.count_nonzero((got != 0) | (exact != 0))
    # Where terms cancel exactly, the least noise would be an infinite error.
    error, size = np.where(exact == 0, 0, np.abs(got - exact)), np.abs(exact)
    for tolerance, share in _SPOILT_SHARES.items():
        spoilt = np.count_nonzero(error > tolerance * size)
        if spoilt and spoilt >= share * results:
            return (
                f"the max of {factor.name} leaves too few steps for its small values, and "
                f"{spoilt:,} of the {got.size:,} results are off by more than {tolerance:.0%}"
            )
    return None
