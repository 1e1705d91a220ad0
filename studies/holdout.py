"""Errors on measurements that a fit has not seen, and the ranges that they give."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from xpusim.memory.dtypes import Array
from xpusim.studies.fitting import Offset, Problem, fit
from xpusim.studies.measurements import SHAPE_COLUMNS, Row

FOLDS = 3
# With fewer residuals than this, the 5th and 95th percentiles are little more than the extremes.
FEWEST_RESIDUALS = 20


def fold_of(row: Row) -> int:
    """A shape is in the same fold on every device and in every type."""
    shape = " ".join(row.text(column) for column in SHAPE_COLUMNS[row.family] if column != "op")
    return zlib.crc32(shape.encode()) % FOLDS


def in_fold(problems: Sequence[Problem], fold: int) -> list[Array]:
    return [np.array([fold_of(row) == fold for row in problem.batch.rows]) for problem in problems]


def predict_unseen(
    problems: Sequence[Problem],
    hidden: Sequence[Array],
    start: Mapping[Offset, float] | None,
    steps: int,
) -> list[Array]:
    """Fit without the hidden rows, and predict those alone; the others are 0."""
    seen = [replace(p, weights=p.weights * ~mask) for p, mask in zip(problems, hidden, strict=True)]
    offsets = fit(seen, start, steps)
    return [p.predict(offsets) * mask for p, mask in zip(problems, hidden, strict=True)]


def interval(ratios: Sequence[float] | Array) -> tuple[float, float]:
    """The central 90% of measured over predicted time, widened if need be to hold the estimate."""
    low, high = np.quantile(ratios, [0.05, 0.95], method="weibull")
    return min(1.0, round(float(low), 3)), max(1.0, round(float(high), 3))
