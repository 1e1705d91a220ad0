"""Errors on measurements that a fit has not seen, and the ranges that they give."""

import zlib
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np

from xpusim.numerics.arrays import Array
from xpusim.sim.signatures import WorkSignature
from xpusim.studies.fitting import FitProblem, Offset
from xpusim.studies.measurements import SHAPE_COLUMNS, Row
from xpusim.studies.scores import Prediction

FOLDS = 3
# With fewer residuals than this, the 5th and 95th percentiles are little more than the extremes.
FEWEST_RESIDUALS = 20

K = TypeVar("K", bound=Hashable)
Interval = tuple[float, float]
Fitter = Callable[[Sequence[FitProblem]], Mapping[Offset, float]]


class Residual(NamedTuple):
    """A held-out error: measured time over what a fit without the row's `part` predicts."""

    row: Row
    device: str
    stack: str
    signatures: Sequence[WorkSignature]
    part: int | str
    ratio: float

    def prediction(self, limits: Interval) -> Prediction:
        estimate = (self.row.latency_us or 0) / self.ratio
        return Prediction(self.row, self.device, estimate, *(estimate * end for end in limits))


def fold_of(row: Row) -> int:
    """A shape is in the same fold on every device and in every type."""
    columns = (column for column in SHAPE_COLUMNS[row.family] if column not in ("op", "software"))
    shape = " ".join(map(row.text, columns))
    return zlib.crc32(shape.encode()) % FOLDS


def residuals_without(
    problems: Sequence[FitProblem], fit: Fitter, part: int | str
) -> list[Residual]:
    """Fit from the start without one fold of shapes, or one device, and predict that part."""
    hidden = [
        np.array([part in (p.batch.spec.name, fold_of(row)) for row in p.batch.rows])
        for p in problems
    ]
    offsets = fit([replace(p, held_out=mask) for p, mask in zip(problems, hidden, strict=True)])
    residuals = []
    for problem, mask in zip(problems, hidden, strict=True):
        batch, spec = problem.batch, problem.batch.spec
        ratios = (batch.measured / problem.predict(offsets)).tolist() if mask.any() else []
        residuals += [
            Residual(
                batch.rows[i], spec.name, spec.host.stack, batch.signatures[i], part, ratios[i]
            )
            for i in np.flatnonzero(mask).tolist()
        ]
    return residuals


def interval(ratios: Sequence[float] | Array) -> Interval:
    """The central 90% of measured over predicted time, widened if need be to hold the estimate."""
    low, high = np.quantile(ratios, [0.05, 0.95], method="weibull")
    return min(1.0, max(0.001, round(float(low), 3))), max(1.0, round(float(high), 3))


def intervals(
    residuals: Iterable[Residual], key: Callable[[Residual], K], fewest: int = FEWEST_RESIDUALS
) -> dict[K, Interval]:
    """The interval of each group that has enough residuals."""
    groups: dict[K, list[float]] = {}
    for each in residuals:
        groups.setdefault(key(each), []).append(each.ratio)
    return {name: interval(ratios) for name, ratios in groups.items() if len(ratios) >= fewest}
