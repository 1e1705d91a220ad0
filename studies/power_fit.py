"""Fitting a GPU's shares of its rated power to measured watts, and to times that the limit sets."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from xpusim.configs import DeviceSpec
from xpusim.configs.energy import PowerShares, energy_figures
from xpusim.devices import create
from xpusim.numerics.arrays import Array
from xpusim.sim.costs.power import PowerModel
from xpusim.sim.placing import on_device
from xpusim.sim.timeline import schedule
from xpusim.studies.experiments import Rigs, experiment_for
from xpusim.studies.measurements import Row
from xpusim.studies.power_tables import kernel_row
from xpusim.studies.pytorch import epochs
from xpusim.studies.pytorch.runs import practice_of

PRIORS = PowerShares(0.2, 0.15, 0.6, 0.6, 0.35, 0.1, 0.7, 0.7, 1.5, 0.55)
_MOST = PowerShares(0.35, 1, 2, 2, 1, 1, 2, 2, 3, 1)
# Errors beyond this count for less, since single readings can be far too low.
_ROBUST = 0.05
_PULL = 0.5
# Times are many, and most say nothing of power.
_TIME_WEIGHT = 0.7
# A launch's `engine_joules` are linear in these, so costing it with each alone gives its factor.
_LINEAR = ("active", "vector_cycle", "matrix_cycle")


class _Work(NamedTuple):
    """By distinct launch, at the full clock. Times are in seconds, and cycles are of one unit."""

    row: Array
    launches: Array
    busy: Array
    on_chip: Array
    memory: Array
    held: Array
    vector_cycles: Array
    matrix_cycles: Array
    gm_bytes: Array
    chip_bytes: Array


class _Run(NamedTuple):
    seconds: float
    slack: float
    launches: list[tuple[float, ...]]


@dataclass(frozen=True)
class Runs:
    """One card's rows under one limit.

    A row takes `seconds` at the full clock, of which the host hides `slack` of any slowing.
    """

    spec: DeviceSpec
    limit: float
    rows: Sequence[Row]
    seconds: Array
    slack: Array
    work: _Work

    def predict(self, shares: PowerShares) -> tuple[Array, Array]:
        """Each row's seconds and watts, with every launch's plan left as it is."""
        figures, work = energy_figures(self.spec, shares), self.work
        power = PowerModel(headroom=self.limit - figures["idle"], **figures)
        joules = power.active * work.held + power.gm_byte * work.gm_bytes
        joules += power.vector_cycle * work.vector_cycles + power.matrix_cycle * work.matrix_cycles
        joules += power.chip_byte * work.chip_bytes
        limited = power.limited_seconds(joules, work.busy, work.on_chip, work.memory)
        added, used = (
            np.bincount(work.row.astype(int), work.launches * each)
            for each in (limited - work.busy, np.minimum(joules, power.headroom * limited))
        )
        seconds = self.seconds + np.maximum(0, added - self.slack)
        return seconds, power.idle + used / seconds


def runs_of(rows: Iterable[Row], folder: Path) -> list[Runs]:
    """Of rows of kernels, of their power, or of epochs."""
    rigs, probes, jobs = Rigs(), dict[int, list[DeviceSpec]](), dict[Hashable, _Run]()
    groups: dict[tuple[str, float], list[tuple[Row, DeviceSpec, _Run]]] = defaultdict(list)
    for row in rows:
        kernel = kernel_row(row) if row.family == "power" else row
        spec = rigs.spec(kernel, folder, practice_of(row).stack if row.family == "epoch" else None)
        if id(spec) not in probes:
            probes[id(spec)] = [_probe(spec, key) for key in _LINEAR]
        if (job := _job_of(row)) not in jobs:
            jobs[job] = _run(kernel, spec, probes[id(spec)], folder)
        limit = row.measured("power_limit_w") or spec.power or np.inf
        groups[spec.name, limit].append((row, spec, jobs[job]))
    found = []
    for (_, limit), members in groups.items():
        own, specs, runs = zip(*members, strict=True)
        seconds, slack, launches = zip(*runs, strict=True)
        work = np.array([(index, *each) for index, some in enumerate(launches) for each in some])
        found.append(Runs(specs[0], limit, own, np.array(seconds), np.array(slack), _Work(*work.T)))
    return found


def _job_of(row: Row) -> Hashable:
    """The rows of one epoch under several limits share it."""
    if row.family != "epoch":
        return row.where
    return tuple(map(row.text, ("device", "model", "dataset", "optimizer", "batch")))


def _probe(spec: DeviceSpec, key: str) -> DeviceSpec:
    energies = spec.energy.model_copy(update={each: float(each == key) for each in _LINEAR})
    return spec.model_copy(update={"power": None, "energy": energies})


def _run(row: Row, spec: DeviceSpec, probes: Sequence[DeviceSpec], folder: Path) -> _Run:
    if row.family == "epoch":
        trace = epochs.recorded_step(row, spec, folder)
        lines = [epochs.timed_part(schedule(on_device(trace, probe))) for probe in probes]
    else:
        experiment_for(row).call(ctx := create(spec, values=False, checks="off"))
        lines = [schedule(on_device(ctx.trace(), probe)) for probe in probes]
    line, launches = lines[0], []
    for alike in zip(*(each.totals for each in lines), strict=True):
        machine, cost = alike[0].machine, alike[0].cost
        units = cost.unit_seconds
        on_chip = max(seconds for unit, seconds in units.items() if unit != machine.main)
        times = cost.busy_seconds, on_chip, units.get(machine.main, 0)
        moved = (
            cost.read_bytes.get(level, 0) + cost.written_bytes.get(level, 0)
            for level in (machine.main, machine.cache or "")
        )
        factors = (each.cost.engine_joules for each in alike)
        launches.append((line.totals[alike[0]].launches, *times, *factors, *moved))
    return _Run(line.seconds, line.end - next(line.counted())[2] - line.busy_seconds, launches)


class PowerFit:
    """The measurements of some runs, as errors that a fit can take any part of."""

    def __init__(self, runs: Sequence[Runs]) -> None:
        self._runs, rows = runs, [row for each in runs for row in each.rows]
        self._watts = [i for i, row in enumerate(rows) if row.measured("watts")]
        # Runs that measured power were long and hot, so their times are not pooled with others.
        self._times = [i for i, row in enumerate(rows) if not row.measured("watts")]
        jobs: dict[Hashable, list[int]] = defaultdict(list)
        for index, row in enumerate(rows):
            jobs[_job_of(row)].append(index)
        self._slowed, self._bases = list[int](), list[int]()
        for indices in jobs.values():
            *others, base = sorted(indices, key=lambda i: rows[i].measured("power_limit_w") or 0)
            self._slowed += others
            self._bases += [base] * len(others)
        kinds = {"watts": self._watts, "time": self._times, "slowdown": self._slowed}
        self.measures = [(rows[i], what) for what, indices in kinds.items() for i in indices]
        self._measured = self._figures(
            np.array([row.latency_us for row in rows], float) * 1e-6,
            np.array([row.measured("watts") for row in rows], float),
        )

    def _figures(self, seconds: Array, watts: Array) -> Array:
        slowdowns = seconds[self._slowed] / seconds[self._bases]
        return np.concatenate([watts[self._watts], seconds[self._times], slowdowns])

    def ratios(self, shares: PowerShares) -> Array:
        """Predicted over measured, for each of the `measures`."""
        seconds, watts = map(
            np.concatenate, zip(*(e.predict(shares) for e in self._runs), strict=True)
        )
        ratios: Array = self._figures(seconds, watts) / self._measured
        return ratios

    def fit(self, kept: Array) -> PowerShares:
        """From the priors, on the measures that are `kept`."""
        from scipy.optimize import least_squares

        weights = np.array([_TIME_WEIGHT if what == "time" else 1 for _, what in self.measures])

        def residuals(offsets: Array) -> Array:
            errors = np.log(self.ratios(PowerShares(*PRIORS * np.exp(offsets))))
            robust = errors * np.sqrt(2 * _ROBUST / (_ROBUST + np.hypot(_ROBUST, errors)))
            return np.concatenate([(weights * robust)[kept], _PULL * offsets])

        most = np.log(np.divide(_MOST, PRIORS))
        found = least_squares(residuals, np.zeros(len(PRIORS)), bounds=(-3, most), ftol=1e-5)
        return PowerShares(*(float(f"{each:.3g}") for each in PRIORS * np.exp(found.x)))
