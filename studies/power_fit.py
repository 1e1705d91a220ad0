"""Fitting a GPU's shares of its rated power to measured watts, and to times that the limit sets."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from xpusim.configs import DeviceSpec, load_spec
from xpusim.configs.energy import PowerShares, energy_figures
from xpusim.devices import create
from xpusim.numerics.arrays import Array
from xpusim.sim.costs.power import PowerModel
from xpusim.sim.placing import on_device
from xpusim.sim.timeline import Timeline, schedule
from xpusim.studies.experiments import Rigs, experiment_for
from xpusim.studies.measurements import Row
from xpusim.studies.power_tables import kernel_row
from xpusim.studies.pytorch import epochs
from xpusim.studies.pytorch.runs import practice_of

PRIORS = PowerShares(0.2, 0.15, 0.6, 0.6, 0.35, 0.1, 0.7, 0.7, 1.5, 0.55)
_MOST = PowerShares(0.35, 1, 2, 2, 1, 1, 1, 1, 3, 1)
# Errors beyond this count for less, since single readings can be far too low.
_ROBUST = 0.05
_PULL = 0.5
# Times are many, and most say nothing of power.
_TIME_WEIGHT = 0.7
# With no limit and these energies, a launch's engine joules are the seconds that it holds the card.
_PROBE = {"power": None, "energy.active": 1, "energy.vector_cycle": 0, "energy.matrix_cycle": 0}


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
    rigs, probes = Rigs(), dict[int, DeviceSpec]()
    groups: dict[tuple[str, float], list[tuple[Row, DeviceSpec, Timeline]]] = defaultdict(list)
    for row in rows:
        kernel = kernel_row(row) if row.family == "power" else row
        spec = rigs.spec(kernel, folder, practice_of(row).stack if row.family == "epoch" else None)
        if id(spec) not in probes:
            probes[id(spec)] = load_spec(spec, _PROBE)
        if row.family == "epoch":
            trace = on_device(epochs.recorded_step(row, spec, folder), probes[id(spec)])
            timeline = epochs.timed_part(schedule(trace))
        else:
            experiment_for(kernel).call(ctx := create(probes[id(spec)], values=False, checks="off"))
            timeline = schedule(ctx.trace())
        limit = row.measured("power_limit_w") or spec.power or np.inf
        groups[spec.name, limit].append((row, spec, timeline))
    return [_runs(limit, members) for (_, limit), members in groups.items()]


def _runs(limit: float, members: Sequence[tuple[Row, DeviceSpec, Timeline]]) -> Runs:
    rows, specs, timelines = zip(*members, strict=True)
    table = [(index, *each) for index, line in enumerate(timelines) for each in _launches(line)]
    seconds = np.array([line.seconds for line in timelines])
    slack = [line.end - next(line.counted())[2] - line.busy_seconds for line in timelines]
    return Runs(specs[0], limit, rows, seconds, np.array(slack), _Work(*np.array(table).T))


def _launches(timeline: Timeline) -> Iterator[tuple[float, ...]]:
    for priced, total in timeline.totals.items():
        machine, cost = priced.machine, priced.cost
        units = cost.unit_seconds
        on_chip = max(seconds for unit, seconds in units.items() if unit != machine.main)
        times = cost.busy_seconds, on_chip, units.get(machine.main, 0), cost.engine_joules
        at_peak = sum(cost.operations.values()) / cost.peak_rate if cost.peak_rate else 0
        cycles = at_peak * machine.spec.clock * machine.vector.units
        on_lanes = cost.engine == machine.vector.name
        moved = (
            cost.read_bytes.get(level, 0) + cost.written_bytes.get(level, 0)
            for level in (machine.main, machine.cache or "")
        )
        yield total.launches, *times, cycles * on_lanes, cycles * (not on_lanes), *moved


class PowerFit:
    """The measurements of some runs, as errors that a fit can take any part of."""

    def __init__(self, runs: Sequence[Runs]) -> None:
        self._runs, rows = runs, [row for each in runs for row in each.rows]
        self._watts = [i for i, row in enumerate(rows) if row.measured("watts")]
        # Runs that measured power were long and hot, so their times are not pooled with others.
        self._times = [i for i, row in enumerate(rows) if not row.measured("watts")]
        jobs: dict[tuple[str, ...], list[int]] = defaultdict(list)
        for index, row in enumerate(rows):
            if row.family == "epoch":
                job = map(row.text, ("device", "model", "dataset", "optimizer", "batch"))
                jobs[tuple(job)].append(index)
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
