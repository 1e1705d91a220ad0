"""Fitting the collectives' figures: those of all cards, of each architecture and of one machine."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path

import numpy as np
from scipy.optimize import least_squares

from xpusim.configs import DeviceSpec, SystemSpec
from xpusim.configs.collectives import FITTED_FILE, Tuning
from xpusim.configs.groups import Leg
from xpusim.configs.system_files import SYSTEMS
from xpusim.numerics.arrays import Array
from xpusim.sim.costs.collectives import plans
from xpusim.sim.costs.formulas import Num
from xpusim.sim.work import Collective
from xpusim.studies.collectives import system_for, work_for
from xpusim.studies.experiments import Rigs
from xpusim.studies.measurements import Row, Table

# Where the fit starts, and what it keeps where no measurement says otherwise.
_START = Tuning(
    startup_us=5,
    nvlink_us=0.85,
    nvlink_efficiency=0.8,
    xpulink_us=1.5,
    xpulink_efficiency=0.85,
    pcie_us=1,
    pcie_efficiency=0.92,
    network_us=5,
    network_efficiency=0.75,
    ll_share=0.45,
    ll128_setup_us=12,
    ll128_step_us=1,
    ll128_share=0.87,
    simple_setup_us=25,
    simple_step_us=2.5,
    own_chunk_share=0.5,
    direct_ll_hops=2,
    direct_ll_share=0.1,
    direct_hops=8,
    direct_peer_hops=0.3,
    switch_hops=60,
    switch_share=0.8,
    one_shot_us=5,
    two_shot_us=11,
    shot_bytes_per_cycle=140,
)._asdict()
_MACHINE_START = {"efficiency": 0.5, "latency": 2.0}
# How hard a figure's logarithm is pulled to its start, beside one row's error.
_PULL = {"all": 0.3, "architecture": 0.25, "machine": 0.01}
# The figures of all cards are found first, with the architectures held this close to them.
_FIRST_PULL = _PULL | {"architecture": 1.0}
# Errors beyond about this count ever less, so that one noisy machine cannot bend shared figures.
_SCALE = 0.1
_STEP = 1e-6

# A scope of `_PULL`, the name of the architecture or the system in it, and a figure.
Key = tuple[str, str, str]


@dataclass(frozen=True)
class Series:
    """Rows that differ only in their size. `work.nbytes` is an array."""

    rows: Sequence[Row]
    system: SystemSpec
    work: Collective

    @property
    def measured(self) -> Array:
        return np.array([(row.latency_us or 0) * 1e-6 for row in self.rows])

    @property
    def machine_keys(self) -> list[Key]:
        """The figures that its system's file says were fitted to that one machine."""
        names = (
            f"links.{leg.name}.{each}" for leg in self.work.group.legs for each in _MACHINE_START
        )
        origins = self.system.origins
        fitted = [name for name in names if name in origins and origins[name].basis == "fitted"]
        return [("machine", self.system.name, name) for name in fitted]

    def predict(self, offsets: Mapping[Key, Num]) -> Array:
        """Seconds for each row. With offsets that are columns, for each set of them."""
        group = self.work.group
        own = {key[2]: machine_figure(key, offsets) for key in self.machine_keys}

        def refitted(leg: Leg | None) -> Leg | None:
            if leg is None:
                return None
            us = own.get(f"links.{leg.name}.latency")
            efficiency = own.get(f"links.{leg.name}.efficiency", leg.efficiency)
            return replace(
                leg, efficiency=efficiency, latency=leg.latency if us is None else us / 1e6
            )

        group = replace(group, local=refitted(group.local), network=refitted(group.network))
        tuning = tuning_of(offsets, group.architecture)
        choices = plans(replace(self.work, group=group), tuning, self.system.card)
        seconds: Array = reduce(np.minimum, (plan.seconds for plan in choices))
        return seconds


def series_of(tables: Iterable[Table], as_measured: bool = True) -> list[Series]:
    rigs, found = Rigs(), defaultdict(list)
    systems: dict[tuple[str, Collective], SystemSpec] = {}
    for table in tables:
        for row in (each for each in table.rows if each.family == "collective" and each.latency_us):
            spec: DeviceSpec = rigs.spec(row, table.path.parent)
            system = system_for(row, spec, table.path.parent, as_measured)
            key = f"{spec.name} {system.name}", replace(work_for(row, system), nbytes=0)
            systems[key] = system
            found[key].append(row)
    return [_series(rows, systems[key], key[1]) for key, rows in found.items()]


def only(series: Series, rows: Sequence[Row]) -> Series:
    return _series(rows, series.system, series.work)


def _series(rows: Sequence[Row], system: SystemSpec, work: Collective) -> Series:
    sizes: Num = np.array([row.integer("bytes") for row in rows], float)
    return Series(rows, system, replace(work, nbytes=sizes))


def tuning_of(offsets: Mapping[Key, Num], architecture: str) -> Tuning:
    figures = {}
    for name, start in _START.items():
        offset = offsets.get(("all", "", name), 0) + offsets.get(
            ("architecture", architecture, name), 0
        )
        figures[name] = _bounded(name, start * np.exp(offset))
    return Tuning(**figures)


def machine_figure(key: Key, offsets: Mapping[Key, Num]) -> Num:
    return _bounded(key[2], _MACHINE_START[key[2].rpartition(".")[2]] * np.exp(offsets.get(key, 0)))


def _bounded(name: str, value: Num) -> Num:
    """No message gets more than a link's peak."""
    return np.minimum(value, 1) if name.endswith(("efficiency", "share")) else value


def fit(series: Sequence[Series]) -> dict[Key, float]:
    """The logarithm of each figure over its start."""
    series = [each for each in series if each.rows]
    architectures = sorted({e.work.group.architecture for e in series})
    keys: list[Key] = [("all", "", name) for name in _START]
    keys += [("architecture", each, name) for each in architectures for name in _START]
    keys += sorted({key for each in series for key in each.machine_keys})
    first = _solve(series, dict.fromkeys(keys, 0.0), keys, _FIRST_PULL)
    return _solve(series, first, [key for key in keys if key[0] != "all"], _PULL)


def _solve(
    series: Sequence[Series], start: dict[Key, float], keys: list[Key], pulls: Mapping[str, float]
) -> dict[Key, float]:
    """Only the figures with these keys change."""
    pull = np.array([pulls[key[0]] for key in keys])
    measured = np.concatenate([each.measured for each in series])

    def residuals(points: Array) -> Array:
        offsets = start | dict(zip(keys, points.T[:, :, None], strict=True))
        errors = np.log(np.concatenate([each.predict(offsets) for each in series], 1) / measured)
        softened = np.sign(errors) * _SCALE * np.sqrt(np.log1p((errors / _SCALE) ** 2))
        return np.concatenate([softened, points * pull], 1)

    def jacobian(point: Array) -> Array:
        around = residuals(np.vstack([point, point + _STEP * np.eye(len(point))]))
        slopes: Array = (around[1:] - around[0]).T / _STEP
        return slopes

    def at(point: Array) -> Array:
        return residuals(point[None]).ravel()

    best = least_squares(
        at,
        np.array([start[key] for key in keys]),
        jacobian,
        ftol=1e-4,
        max_nfev=60,
    )
    return start | dict(zip(keys, best.x.tolist(), strict=True))


def write(offsets: Mapping[Key, float], intervals: Mapping[str, tuple[float, float]]) -> list[Path]:
    """Save a fit in the built-in files, and give their paths."""
    lines = ["# Written by benchmarks/collectives.py; see docs/systems.md.", "", "[intervals]"]
    lines += [f"{name} = {list(ends)}" for name, ends in intervals.items()]
    usual = {name: f"{value:.3g}" for name, value in tuning_of(offsets, "")._asdict().items()}
    lines += ["", "[all]", *(f"{name} = {text}" for name, text in usual.items())]
    for architecture in sorted({name for scope, name, _ in offsets if scope == "architecture"}):
        own = ((name, f"{v:.3g}") for name, v in tuning_of(offsets, architecture)._asdict().items())
        lines += ["", f"[architecture.{architecture}]"]
        lines += [f"{name} = {text}" for name, text in own if text != usual[name]]
    texts = {FITTED_FILE: "\n".join(lines) + "\n"}
    for key in (key for key in offsets if key[0] == "machine"):
        path, figure = SYSTEMS / f"{key[1]}.toml", f"{machine_figure(key, offsets):.3g}"
        line = f"{key[2]} = " + (f'"{figure} us"' if key[2].endswith("latency") else figure)
        text = texts.get(path) or path.read_text(encoding="utf-8")
        texts[path] = re.sub(rf"(?m)^{re.escape(key[2])} = .*$", line, text)
    for path, text in texts.items():
        path.write_text(text, encoding="utf-8")
    return list(texts)
