"""A model's part of a report: its launches grouped by layer, its passes and its memory."""

from collections import defaultdict

from xpusim.configs import XPUSpec
from xpusim.models.graph import RESHAPE
from xpusim.models.program import Program
from xpusim.reports.schema import (
    L3Point,
    LaunchReport,
    LayerReport,
    ModelReport,
    PassReport,
    Report,
    TensorReport,
    microseconds,
)


def describe_model(program: Program, report: Report, what_if: bool) -> ModelReport:
    plan, spec, settings = program.plan, program.prober.spec, program.settings
    usage = plan.usage()
    savings, curve = (program.savings, program.l3_curve) if what_if else ({}, {})
    return ModelReport(
        inputs={
            value.name: TensorReport(
                shape=list(value.shape),
                dtype=value.dtype.name,
                layout="NHWC" if value.name in program.channels_last else "NCHW",
            )
            for value in program.graph.inputs
        },
        batch=program.batch,
        largest_batch=program.largest_batch,
        weight_bytes=plan.weight_bytes,
        activation_bytes=max(each.activations for each in usage),
        scratch_bytes=max(each.scratch for each in usage),
        l3_plan=settings.l3_plan if isinstance(spec, XPUSpec) else None,
        l3_curve=[
            L3Point(l3_bytes=size, latency_us=round(report.latency_us + microseconds(change), 6))
            for size, change in curve.items()
        ],
        passes=[
            PassReport(name=name, enabled=False)
            if saving is None
            else PassReport(
                name=name,
                saved_launches=saving.launches,
                saved_us=microseconds(saving.seconds),
                saved_bytes=saving.nbytes,
            )
            for name, saving in savings.items()
        ],
        layers=_layers(program, report),
    )


def _layers(program: Program, report: Report) -> list[LayerReport]:
    plan = program.plan
    launches: dict[str | None, list[LaunchReport]] = defaultdict(list)
    for launch in report.launches:
        launches[launch.layer].append(launch)
    unclaimed = set(plan.weights)
    layers: dict[str, LayerReport] = {}
    for node, profile, usage in zip(plan.graph.nodes, plan.profiles, plan.usage(), strict=False):
        own = launches.get(node.layer)
        if not own:
            continue
        if node.layer not in layers:
            error = program.errors.get(node.layer)
            layers[node.layer] = LayerReport(
                name=node.layer,
                start_us=own[0].start_us,
                end_us=round(own[-1].end_us, 6),
                duration_us=round(sum(launch.duration_us for launch in own), 6),
                launches=len(own),
                bound_by=max(own, key=lambda launch: launch.duration_us).bound_by,
                error=error and error.total,
                added_error=error and error.added,
            )
        layer = layers[node.layer]
        if node.op != RESHAPE and node.op not in layer.operators:
            layer.operators.append(node.op)
        layer.fused += [name for name in node.fused if name not in layer.fused]
        weights = unclaimed.intersection(node.inputs)
        unclaimed -= weights
        layer.weight_bytes += sum(map(plan.footprint, weights))
        layer.activation_bytes = max(layer.activation_bytes, usage.activations)
        layer.scratch_bytes = max(layer.scratch_bytes, usage.scratch)
        layer.l3_bytes = max(layer.l3_bytes, usage.in_l3)
        layer.on_host |= profile.on_host
    return list(layers.values())
