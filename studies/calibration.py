"""Fitting one device's spec to its owner's measurements."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import exp, log
from typing import cast

import numpy as np

from xpusim.configs import DeviceSpec
from xpusim.configs.files import read_chain
from xpusim.configs.specs import SCHEMA_VERSION
from xpusim.memory.errors import InvalidArgument
from xpusim.studies import holdout
from xpusim.studies.allow_list import allow_lists
from xpusim.studies.experiments import Rigs, locate_device
from xpusim.studies.figures import current
from xpusim.studies.fitting import Figure, FitProblem, fit, stack_values
from xpusim.studies.measurements import Table
from xpusim.studies.samples import batches_of
from xpusim.studies.scores import Prediction
from xpusim.studies.spec_text import lines, spell

_SHARED = ("launch.start", "host.slowdown", "gm.efficiency")
_KEYS = {
    "gpu": (
        *_SHARED,
        "fma_gemm.efficiency",
        "fma_conv.efficiency",
        "tensor_gemm.efficiency",
        "tensor_conv.efficiency",
        "winograd.efficiency",
        "rows.efficiency",
    ),
    "xpu": (*_SHARED, "gemm.efficiency", "gemm.prologue", "conv.efficiency"),
    "cpu": (
        *_SHARED,
        "gemm.efficiency",
        "gemm.prologue",
        "gemm.small_tile",
        "conv.efficiency",
        "core.bytes_per_cycle",
        "core.llc_bytes_per_cycle",
        "core.cache_bytes_per_cycle",
        "core.transpose_cycles",
        "core.transpose_miss_cycles",
        "core.transpose_conflict_cycles",
        "core.transpose_efficiency",
        "llc.fade",
        "launch.stall",
        "llc.retention",
    ),
}
_PULL = 0.3
_STEPS = 25
# What a figure starts from where the spec leaves it at zero.
_SMALL = {"launch.start": 1e-7}


@dataclass(frozen=True)
class Calibration:
    """The fitted figures by key, and each row's prediction by a fit that had not seen it."""

    values: dict[str, object]
    unseen: list[Prediction]

    @property
    def validated_work(self) -> str:
        """A sentence on what the spec's allow-list holds."""
        scored = cast(list[dict[str, str]], self.values["accuracy.scored"])
        kinds = ", ".join(f"{each['kind']} in {each['dtype']}" for each in scored)
        if kinds:
            return f"Within the sizes measured, these now count as validated: {kinds}."
        return "No work counts as validated: that takes 20 rows of one kind, and 10 in one type."

    def spec_file(self, base: Mapping[str, object], note: str, notes: str = "") -> str:
        """The text of a spec that adds the fitted figures to a base."""
        fitted = {f'"{key}"': note for key in self.values if not key.startswith("accuracy.")}
        values = {"schema_version": SCHEMA_VERSION, **base, **self.values}
        return f"{lines(values)}\n[fitted]\n{lines(fitted)}{notes}"


def starting_point(
    tables: Sequence[Table], device: str | None
) -> tuple[list[Table], str | dict[str, object]]:
    """The rows of one device, and its spec's name, path or figures."""
    rows = [(table, row) for table in tables for row in table.rows]
    names = sorted({row.text("device") for _, row in rows})
    if len(names) > 1:
        # A spec file stands for the nearest device that it extends.
        lineage = [(device or "").lower()]
        if device and lineage[0] not in names:
            lineage = [file.path.stem.lower() for file in reversed(read_chain(device))]
        chosen = next((name for name in lineage if name and name in names), None)
        if chosen is None:
            raise InvalidArgument(
                f"The rows are of several devices; choose one with -d: {', '.join(names)}."
            )
        tables = [
            replace(t, rows=[row for row in t.rows if row.text("device") == chosen]) for t in tables
        ]
    table = next(table for table in tables if table.rows)
    if device and device.lower() != table.rows[0].text("device"):
        return list(tables), device
    return list(tables), locate_device(table.rows[0].values.get("device", ""), table.path.parent)


def calibrate(tables: Sequence[Table], rigs: Rigs) -> Calibration:
    batches = batches_of(tables, rigs)
    if not batches:
        raise InvalidArgument("No row has a positive latency_us to fit to.")
    spec = batches[0].spec
    figures = [_figure(spec, key) for key in _KEYS[spec.kind]]
    problems = [FitProblem(batch, figures, stack_values(batch)) for batch in batches]
    offsets = fit(problems, steps=_STEPS)
    values = {
        f.key: spell(spec, f.key, max(f.value(offsets), _least(f)))
        for f in figures
        if abs(offsets[f.key, "own"]) > 1e-3
    }
    for key, choices in (
        ("host.stack", {b.spec.host.stack for b in batches}),
        ("cache", {b.spec.cache for b in batches}),
    ):
        if len(choices) == 1:
            values[key] = choices.pop()

    fitter = partial(fit, steps=_STEPS)
    residuals = [
        each
        for fold in range(holdout.FOLDS)
        for each in holdout.residuals_without(problems, fitter, fold)
    ]
    limits = holdout.intervals(residuals, lambda each: each.row.family, fewest=1)
    for family in holdout.intervals(residuals, lambda each: each.row.family):
        values[f"accuracy.validated.{family}"] = limits[family]
    values["accuracy.scored"] = [each.model_dump() for each in allow_lists(residuals)[spec.name]]
    unseen = [each.prediction(limits[each.row.family]) for each in residuals]
    error = float(np.median([abs(log(p.predicted_us / (p.row.latency_us or 1))) for p in unseen]))
    if error > log(2) or not 0.01 < exp(offsets["host.slowdown", "own"]) < 100:
        raise InvalidArgument(
            f"No plausible {spec.name} gives these latencies; check that latency_us is in "
            "microseconds, and that -d and --host are right."
        )
    return Calibration(values, unseen)


def _figure(spec: DeviceSpec, key: str) -> Figure:
    start = current(spec, key) or _SMALL.get(key, 0.01)
    if key.endswith(("efficiency", "retention", "fade", "stall")):
        return Figure(key, min(start, 0.98), {"own": _PULL}, most=1)
    return Figure(key, start, {"own": _PULL})


def _least(figure: Figure) -> float:
    """A spec takes no efficiency under 1%."""
    return 0.01 if figure.most else 0
