"""Fitting the serving software's coefficients to whole runs.

With all requests sent at once, or each on an answer, the steps that a server takes do not depend
on their times. So each run is scheduled once, and the fit only times its steps again.
"""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import numpy as np
from scipy.optimize import least_squares

from xpusim.configs.serving import Scored, ServingCosts
from xpusim.models.llm.deployment import Waits
from xpusim.models.llm.trust import described
from xpusim.models.llm.usage import Clock
from xpusim.numerics.arrays import Array
from xpusim.studies.experiments import Rigs
from xpusim.studies.holdout import FOLDS
from xpusim.studies.measurements import Row
from xpusim.studies.serving_tables import run_of

FIGURES = ("ttft", "tpot", "latency")
PRIORS = ServingCosts(
    step_us=150, sequence_us=10, prompt_us=300, operator_us=25, workers_us=2000, request_us=20000
)
# Times to the first token are far less orderly than the others, and count for this much.
_WEIGHTS = np.array([0.15, 1, 1])
# Errors, in their logarithm, beyond which a row pulls no harder.
_ROBUST = 0.04
# How firmly a value is held to its prior, and a software's own factor to 1. Kernels are known well.
_IS_HOST = np.array([name.endswith("_us") for name in ServingCosts._fields])
_PULL_ALL, _PULL_OWN = np.where(_IS_HOST, 0.05, 0.6), np.where(_IS_HOST, 0.08, 0.5)
_STEP = 0.02
ALL = ""

# The logarithms of the factors on the priors: those for `ALL`, and each software's own.
Factors: TypeAlias = dict[str, Array]


@dataclass(frozen=True)
class Run:
    """A row's steps. `marks` has each request's places among their times, and its tokens."""

    row: Row
    kind: Scored
    host_slowdown: float
    usages: Array
    counts: Array
    marks: Array

    @classmethod
    def of(cls, row: Row, rigs: Rigs, folder: Path) -> "Run":
        deployment, workload = run_of(row, rigs, folder)
        served = deployment.serve(workload, deployment.fullest(workload))
        marks = np.array([(r.sent, r.first, r.last, r.output_len) for r in served.requests]).T
        kind, slowdown = described(deployment, workload), deployment.spec.host.slowdown
        return cls(row, kind, slowdown, served.usages, served.counts, marks)

    @property
    def fold(self) -> int:
        """A workload is in the same fold for every model, card and software."""
        sizes = " ".join(map(self.row.text, ("concurrency", "input_len", "output_len")))
        return zlib.crc32(sizes.encode()) % FOLDS

    @property
    def measured(self) -> Array:
        return np.array([self.row.measured(f"{name}_us") or np.nan for name in FIGURES]) * 1e-6

    def seconds(self, clock: Clock) -> tuple[float, float, float]:
        times = np.concatenate([[0], np.cumsum(clock.seconds(self.usages) * self.counts)])
        sent, first, last = times[self.marks[:3]]
        waits = Waits.between(sent, first, last, self.marks[3], clock.request_seconds)
        later = waits.tpot.sum() / max(1, waits.tpot.size) or np.nan
        return waits.ttft.sum() / waits.ttft.size, later, waits.latency.max()


def predict(runs: Sequence[Run], logs: Array) -> Array:
    """The `FIGURES` of runs of one software, whose factors on the priors have these logarithms."""
    costs = ServingCosts(*(np.exp(logs) * PRIORS).tolist())
    clocks = {slow: Clock(costs, slow, False) for slow in {run.host_slowdown for run in runs}}
    return np.array([run.seconds(clocks[run.host_slowdown]) for run in runs])


def fit(runs: Sequence[Run]) -> Factors:
    names = sorted({run.kind.software for run in runs})
    groups = [[run for run in runs if run.kind.software == name] for name in names]
    targets = [np.log([run.measured for run in group]) for group in groups]
    size, pull = len(PRIORS), np.concatenate([_PULL_ALL, *[_PULL_OWN] * len(names)])

    def errors(index: int, logs: Array) -> Array:
        found = (np.log(predict(groups[index], logs)) - targets[index]) * _WEIGHTS
        found = found[~np.isnan(targets[index])]
        softened: Array = found * np.sqrt(2 * _ROBUST / (_ROBUST + np.hypot(_ROBUST, found)))
        return softened

    def residuals(x: Array) -> Array:
        shared, *own = x.reshape(-1, size)
        return np.concatenate([*(errors(i, shared + each) for i, each in enumerate(own)), pull * x])

    def slopes(x: Array) -> Array:
        (shared, *own), blocks = x.reshape(-1, size), []
        for index, each in enumerate(own):
            here = errors(index, shared + each)
            moved = [errors(index, shared + each + step) for step in np.eye(size) * _STEP]
            belongs = np.isin(np.arange(len(names) + 1), (0, index + 1))
            blocks.append(np.kron(belongs, (np.array(moved) - here).T / _STEP))
        return np.concatenate([*blocks, np.diag(pull)])

    # A least time that binds no step has no slope, so each software's starts high.
    start = np.zeros((len(names) + 1, size))
    start[1:, ServingCosts._fields.index("workers_us")] = np.log(2)
    solved = least_squares(residuals, start.ravel(), slopes, ftol=3e-3, max_nfev=14).x
    return dict(zip([ALL, *names], solved.reshape(-1, size), strict=True))


def ratios(runs: Sequence[Run], factors: Factors) -> Array:
    """Measured over predicted. Software that the fit has not seen takes the values for all."""
    logs = (factors[ALL] + factors.get(run.kind.software, 0) for run in runs)
    return np.array([run.measured / predict([run], each)[0] for run, each in zip(runs, logs, strict=True)])


def held_out(runs: Sequence[Run], part_of: Callable[[Run], object]) -> Array:
    """The `ratios` of each run, from a fit that starts afresh without the run's part."""
    found = np.empty((len(runs), len(FIGURES)))
    for part in dict.fromkeys(map(part_of, runs)):
        hidden = [index for index, run in enumerate(runs) if part_of(run) == part]
        factors = fit([run for run in runs if part_of(run) != part])
        found[hidden] = ratios([runs[index] for index in hidden], factors)
    return found


def allow_list(runs: Sequence[Run]) -> list[Scored]:
    groups: dict[tuple[object, ...], list[Scored]] = {}
    for run in runs:
        groups.setdefault(run.kind[:5], []).append(run.kind)

    def spanning(kinds: list[Scored]) -> Scored:
        sizes = np.array([kind[5:] for kind in kinds])
        ends = np.stack([sizes.min(axis=(0, 2)), sizes.max(axis=(0, 2))], axis=1).tolist()
        return kinds[0]._replace(**dict(zip(Scored._fields[5:], ends, strict=True)))

    return sorted(map(spanning, groups.values()))
