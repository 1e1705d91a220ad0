"""Fitting the serving software's coefficients to whole runs.

With all requests sent at once, or each on an answer, the steps that a server takes do not depend
on their times. So each run is scheduled once, and the fit only times its steps again.
"""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from scipy.optimize import least_squares
from scipy.sparse import block_diag

from xpusim.configs.serving import Scored, ServingCosts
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
_IS_HOST = np.array([name.endswith("_us") for name in ServingCosts._fields])
# How firmly a group's factors are held to 1: those of the host, and of kernels, which are known.
_PULL = {
    "all": (0.05, 0.6),
    "architecture": (1.0, 0.6),
    "era": (0.08, 0.6),
    "project": (0.15, 0.8),
    "software": (0.12, 0.8),
}
_STEP = 0.002

# A scope, such as "software", and a label in it.
Group: TypeAlias = tuple[str, str]
# The logarithms of each group's factors on the priors.
Factors: TypeAlias = dict[Group, Array]


@dataclass(frozen=True)
class Run:
    """A row's distinct steps. Each of its `FIGURES` is a sum of their times, by `weights`."""

    row: Row
    kind: Scored
    groups: tuple[Group, ...]
    host_slowdown: float
    usages: Array
    weights: Array

    @classmethod
    def of(cls, row: Row, rigs: Rigs, folder: Path) -> "Run":
        deployment, workload = run_of(row, rigs, folder)
        served = deployment.serve(workload, deployment.fullest(workload))
        sent, first, last = np.array([(r.sent, r.first, r.last) for r in served.requests]).T
        size, later = len(served.counts), max(1, workload.output_len.most - 1)

        def awaited(start: Array, stop: Array) -> Array:
            """The share of the requests that each of the schedule's runs keeps waiting."""
            edges = np.bincount(start, minlength=size + 1) - np.bincount(stop, minlength=size + 1)
            shares: Array = edges.cumsum()[:-1] / len(start)
            return shares

        whole = np.ones(size) if workload.mode == "batch" else awaited(sent, last)
        weights = np.array([awaited(sent, first), awaited(first, last) / later, whole])
        usages, which = np.unique(served.usages, axis=0, return_inverse=True)
        merged = np.array([np.bincount(which.ravel(), each * served.counts) for each in weights])
        spec, kind = deployment.spec, described(deployment, workload)
        groups = tuple(deployment.software.groups(spec.architecture).items())
        return cls(row, kind, groups, spec.host.slowdown, usages, merged)

    @property
    def fold(self) -> int:
        """A workload is in the same fold for every model, card and software."""
        sizes = " ".join(map(self.row.text, ("concurrency", "input_len", "output_len")))
        return zlib.crc32(sizes.encode()) % FOLDS

    @property
    def measured(self) -> Array:
        return np.array([(self.row.measured(f"{name}_us") or np.nan) * 1e-6 for name in FIGURES])


class _Timer:
    """The `FIGURES` of runs of the same groups, given the logarithms of their factors."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self._count, self._hosts = len(runs), []
        for slowdown in {run.host_slowdown for run in runs}:
            places = [index for index, run in enumerate(runs) if run.host_slowdown == slowdown]
            usages = np.concatenate([runs[index].usages for index in places])
            weights: Any = block_diag([runs[index].weights for index in places], format="csr")
            self._hosts.append((slowdown, places, usages, weights))

    def __call__(self, logs: Array) -> Array:
        costs = ServingCosts(*(np.exp(logs) * PRIORS).tolist())
        figures = np.empty((self._count, len(FIGURES)))
        for slowdown, places, usages, weights in self._hosts:
            clock = Clock(costs, slowdown, is_own_host=False)
            inside = (weights @ clock.seconds(usages)).reshape(len(places), -1)
            figures[places] = inside + clock.request_seconds * np.array([1, 0, 1])
        return np.where(figures > 0, figures, np.nan)


def fit(runs: Sequence[Run]) -> Factors:
    names = sorted({group for run in runs for group in run.groups})
    kinds = sorted({run.groups for run in runs})
    members = [[run for run in runs if run.groups == kind] for kind in kinds]
    timers = list(map(_Timer, members))
    targets = [np.log([run.measured for run in each]) for each in members]
    belongs = np.array([[name in kind for name in names] for kind in kinds])
    size = len(PRIORS)
    pull = np.concatenate([np.where(_IS_HOST, *_PULL[scope]) for scope, _ in names])

    def errors(index: int, logs: Array) -> Array:
        found = (np.log(timers[index](logs)) - targets[index]) * _WEIGHTS
        found = found[~np.isnan(targets[index])]
        softened: Array = found * np.sqrt(2 * _ROBUST / (_ROBUST + np.hypot(_ROBUST, found)))
        return softened

    def residuals(x: Array) -> Array:
        sums = belongs @ x.reshape(-1, size)
        return np.concatenate([*(errors(*each) for each in enumerate(sums)), pull * x])

    def slopes(x: Array) -> Array:
        blocks = []
        for index, logs in enumerate(belongs @ x.reshape(-1, size)):
            moved = np.array([errors(index, logs + step) for step in np.eye(size) * _STEP])
            blocks.append(np.kron(belongs[index], (moved - errors(index, logs)).T / _STEP))
        return np.concatenate([*blocks, np.diag(pull)])

    # A least time that binds no step has no slope, so each software's starts high.
    start = np.zeros((len(names), size))
    is_software = [scope == "software" for scope, _ in names]
    start[is_software, ServingCosts._fields.index("workers_us")] = np.log(2)
    solved = least_squares(residuals, start.ravel(), slopes, ftol=1e-4, max_nfev=40).x
    return dict(zip(names, solved.reshape(-1, size), strict=True))


def ratios(runs: Sequence[Run], factors: Factors) -> Array:
    """Measured over predicted. A group that the fit has not seen has a factor of 1."""

    def predicted(run: Run) -> Array:
        logs = np.sum([factors[group] for group in run.groups if group in factors], axis=0)
        return _Timer([run])(logs)

    return np.concatenate([run.measured / predicted(run) for run in runs])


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
