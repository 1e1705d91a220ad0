"""Measured launches in batches, so that a fit can cost thousands at once.

Each row is traced through the real operator, and costed by the real cost models on arrays.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, TypeVar

import numpy as np
from pydantic import BaseModel

from xpusim.configs import DeviceSpec
from xpusim.configs.accuracy import Family
from xpusim.configs.stacks import OwnKernel
from xpusim.devices import Context, create
from xpusim.numerics.arrays import Array
from xpusim.sim.costs import accumulate
from xpusim.sim.costs.batches import WorkAndTraffic, stack, structure
from xpusim.sim.machine import describe
from xpusim.sim.pricing import place_tasks
from xpusim.sim.signatures import WorkSignature, signature
from xpusim.sim.trace import Launch
from xpusim.sim.work import Quantising
from xpusim.studies.experiments import QUANTISER, Experiment, Rigs, blaming, experiment_for
from xpusim.studies.measurements import Row, Table

M = TypeVar("M", bound=BaseModel)
_Launches = list[WorkAndTraffic]


@dataclass(frozen=True)
class Batch:
    """Rows of one device, stack and operator whose launches differ only in their sizes."""

    spec: DeviceSpec
    family: Family
    operator: str
    launches: _Launches
    rows: Sequence[Row]
    measured: Array
    # Of each row, its launches as an allow-list knows them.
    signatures: Sequence[Sequence[WorkSignature]]

    def kernel_seconds(self, spec: DeviceSpec, own: OwnKernel, plans: Array | None = None) -> Array:
        """The device's time for each row. `plans` is from `fastest_plans`, and saves time."""
        machine = replace(describe(spec), chosen_plans=plans)
        total = np.zeros(len(self.rows))
        for launch in self.launches:
            times = (
                np.atleast_2d(accumulator.finalize())
                for accumulator in accumulate(machine, *launch, own)
            )
            total += reduce(np.minimum, (seconds.min(axis=1) for seconds in times))
        return total

    def fastest_plans(self, spec: DeviceSpec) -> Array | None:
        """Of a GPU's GEMMs, each row's tile and split, which a small change to the spec keeps."""
        if (spec.kind, self.family, len(self.launches)) != ("gpu", "gemm", 1):
            return None
        tiled, *others = accumulate(describe(spec), *self.launches[0])
        if any("split_k" in accumulator.plan for accumulator in others):  # a second set of tiles
            return None
        plans: Array = tiled.finalize().argmin(axis=1, keepdims=True)
        return plans


def with_figures(section: M, figures: Mapping[str, float]) -> M:
    """A copy with values, in base units, put at dotted keys, unchecked."""
    update: dict[str, Any] = {}
    nested: dict[str, dict[str, float]] = defaultdict(dict)
    for key, value in figures.items():
        name, _, rest = key.partition(".")
        (nested[name] if rest else update)[rest or name] = value
    update |= {name: with_figures(getattr(section, name), inner) for name, inner in nested.items()}
    return section.model_copy(update=update)


def batches_of(tables: Iterable[Table], rigs: Rigs) -> list[Batch]:
    """The rows that have a latency."""
    groups: dict[Hashable, list[tuple[Row, DeviceSpec, str, _Launches]]] = defaultdict(list)
    for table in tables:
        for row in (row for row in table.rows if row.latency_us):
            with blaming(row):
                spec, experiment = rigs.spec(row, table.path.parent), experiment_for(row)
                launches = _trace(spec, experiment)
            structures = tuple(structure(describe(spec), *launch) for launch in launches)
            key = (id(spec), experiment.operator, structures)
            groups[key].append((row, spec, experiment.operator, launches))
    batches = []
    for members in groups.values():
        rows, specs, operators, traces = zip(*members, strict=True)
        stacked = [stack(column) for column in zip(*traces, strict=True)]
        measured = np.array([row.latency_us for row in rows]) * 1e-6
        spec, operator = specs[0], operators[0]
        signatures = [_signatures(spec, operator, launches) for launches in traces]
        batches.append(Batch(spec, rows[0].family, operator, stacked, rows, measured, signatures))
    return batches


def _trace(spec: DeviceSpec, experiment: Experiment) -> _Launches:
    ctx: Context = create(spec, values=False, checks="off")
    experiment.call(ctx)
    trace = ctx.trace()
    placed = place_tasks(trace, [each for each in trace.events if isinstance(each, Launch)])
    return [(each.task.work, each.operands) for each in placed if each.task.phase == "compute"]


def _signatures(spec: DeviceSpec, operator: str, launches: _Launches) -> list[WorkSignature]:
    found = (
        signature(spec, QUANTISER if isinstance(work, Quantising) else operator, work, operands)
        for work, operands in launches
    )
    return list(filter(None, found))
