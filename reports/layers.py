"""A model's part of a report: its launches grouped by layer, its passes and its memory."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial

from xpusim.reports.launches import LaunchRows
from xpusim.reports.schema import (
    L3Point,
    LaunchReport,
    LayerReport,
    ModelReport,
    PassReport,
    TensorReport,
    microseconds,
)
from xpusim.sim.l3_curve import l3_curve
from xpusim.sim.l3_planning import L3Demand, StepUsage, l3_capacity
from xpusim.sim.timeline import Timeline
from xpusim.sim.trace import ModelStart, TensorInfo, Trace

# The launches, seconds and bytes that each pass saves, or None for one that is off.
Savings = Mapping[str, tuple[int, float, int] | None]


@dataclass(frozen=True)
class GraphFacts:
    """What a report says of a model that only its graph can tell, and its trace cannot.

    Unless they `can_wait`, the functions are called at once.
    """

    errors: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    savings: Callable[[], Savings] = dict
    largest_batch: Callable[[], int | None] = lambda: None
    has_l3_curve: bool = True
    can_wait: bool = True
    # The name by which --dim sets the batch.
    batch_dimension: str | None = None
    # Where passes are off, the latency with them all on. It is called only when it can wait.
    seconds_with_passes: Callable[[], float | None] | None = None


def describe_tensors(tensors: Mapping[str, TensorInfo]) -> dict[str, TensorReport]:
    return {
        name: TensorReport(shape=list(shape), dtype=dtype, layout=layout)
        for name, (shape, dtype, layout) in tensors.items()
    }


def describe_model(
    trace: Trace, start: ModelStart, timeline: Timeline, rows: LaunchRows, facts: GraphFacts
) -> ModelReport:
    demand = cache(partial(L3Demand, trace))
    usage = cache(lambda: demand().usage(demand().placed()))
    errors, latency_us = facts.errors, microseconds(timeline.seconds)
    from_graph: dict[str, Callable[[], object]] = {
        "largest_batch": facts.largest_batch,
        "passes": partial(_passes, facts.savings),
    }

    def curve() -> list[L3Point]:
        return [
            L3Point(l3_bytes=size, latency_us=round(latency_us + microseconds(change), 6))
            for size, change in l3_curve(trace, demand(), timeline).items()
        ]

    return ModelReport(
        inputs=describe_tensors(start.inputs),
        batch=start.batch,
        l3_plan=None if l3_capacity(trace.spec) is None else start.strategy,
        largest_batch=None if facts.can_wait else facts.largest_batch(),
        passes=[] if facts.can_wait else _passes(facts.savings),
        weight_bytes=0,
        activation_bytes=0,
        scratch_bytes=0,
        l3_curve=[],
        layers=[],
    ).defer(
        weight_bytes=lambda: sum(demand().weights.values()),
        activation_bytes=lambda: max(each.activations for each in usage()),
        scratch_bytes=lambda: max(each.scratch for each in usage()),
        l3_curve=curve if facts.has_l3_curve else list,
        layers=lambda: _layers(demand(), usage(), rows.counted, errors),
        **(from_graph if facts.can_wait else {}),
    )


def _passes(savings: Callable[[], Savings]) -> list[PassReport]:
    return [
        PassReport(name=name, enabled=False)
        if saved is None
        else PassReport(
            name=name,
            saved_launches=saved[0],
            saved_us=microseconds(saved[1]),
            saved_bytes=saved[2],
        )
        for name, saved in savings().items()
    ]


def _layers(
    demand: L3Demand,
    usages: Sequence[StepUsage],
    rows: Sequence[LaunchReport],
    errors: Mapping[str, tuple[float, float]],
) -> list[LayerReport]:
    launches: dict[str | None, list[LaunchReport]] = defaultdict(list)
    for launch in rows:
        launches[launch.layer].append(launch)
    unclaimed = dict(demand.weights)
    layers: dict[str, LayerReport] = {}
    for step, usage in zip(demand.steps, usages, strict=False):
        node = step.layer
        own = launches.get(node.name)
        if not own:
            continue
        if node.name not in layers:
            error, added_error = errors.get(node.name, (None, None))
            layers[node.name] = LayerReport(
                name=node.name,
                start_us=own[0].start_us,
                end_us=round(own[-1].end_us, 6),
                duration_us=round(sum(launch.duration_us for launch in own), 6),
                launches=len(own),
                bound_by=max(own, key=lambda launch: launch.duration_us).bound_by,
                error=error,
                added_error=added_error,
            )
        layer = layers[node.name]
        if node.operator and node.operator not in layer.operators:
            layer.operators.append(node.operator)
        layer.fused += [name for name in node.fused if name not in layer.fused]
        written = demand.model.written_as
        layer.written_as |= {n: written[n] for n in (node.name, *node.fused) if n in written}
        layer.weight_bytes += sum(unclaimed.pop(buffer, 0) for buffer in node.weights)
        layer.activation_bytes = max(layer.activation_bytes, usage.activations)
        layer.scratch_bytes = max(layer.scratch_bytes, usage.scratch)
        layer.l3_bytes = max(layer.l3_bytes, usage.in_l3)
        layer.on_host |= any(launch.device for launch in step.launches)
    return list(layers.values())
