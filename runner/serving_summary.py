"""A deployment under a workload, as a report."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from xpusim.models.llm import usage
from xpusim.models.llm.deployment import Deployment, Served, Waits
from xpusim.models.llm.memory import CardMemory
from xpusim.models.llm.saturation import Saturation, saturation
from xpusim.models.llm.trust import ServingTrust, serving_trust
from xpusim.models.llm.workload import Workload
from xpusim.numerics.arrays import Array
from xpusim.reports import schema_serving as schema
from xpusim.reports.schema import joules, microseconds
from xpusim.reports.serving import ServingReport
from xpusim.runner import serving_curves
from xpusim.runner.serving_notes import notes_on
from xpusim.sim.energy import energy_basis, idle_watts
from xpusim.sim.trust import Basis


def summarize(deployment: Deployment, workload: Workload) -> ServingReport:
    decoder, parallelism, system = deployment.decoder, deployment.parallelism, deployment.system
    fullest = deployment.fullest(workload)
    memory = _memory(deployment, workload, fullest)
    figures: dict[str, Any] = {}
    load = Saturation()
    curves: dict[str, Callable[[], object]] = {}
    if memory.largest_batch:
        served = deployment.serve(workload, fullest)
        peak = served.schedule.peak_pages * fullest.page_bytes
        memory = memory.model_copy(update={"peak_cache_bytes": peak})
        load = saturation(deployment, workload, fullest, served)
        figures = _figures(deployment, workload, fullest, served) | {"queue": _queue(served, load)}
        curves = {
            "spreads_us": partial(serving_curves.spreads, served),
            "history": partial(serving_curves.history, served, fullest),
            "batch_curve": partial(serving_curves.batch_curve, deployment, workload, fullest),
        }
    return ServingReport(
        model=schema.ServedModel(
            name=decoder.name.encode(errors="replace").decode(),
            family=decoder.family,
            layers=len(decoder.layers),
            parameters=decoder.parameters(),
            active_parameters=decoder.parameters(active=True),
            precision=decoder.precision,
            kv_cache="fp8" if decoder.has_fp8_cache else decoder.dtype.name,
        ),
        device=deployment.spec.name,
        system=system.name if system else None,
        cards=parallelism.cards,
        tensor_parallel=parallelism.tensor,
        pipeline_parallel=parallelism.pipeline,
        expert_parallel=parallelism.expert,
        software=deployment.software.name,
        step_tokens=deployment.software.step_tokens,
        overrides=deployment.spec.overrides,
        load=schema.ServedLoad(
            mode=workload.mode,
            requests=workload.requests,
            concurrency=workload.clients,
            rate_per_s=workload.rate,
            input_len=workload.input_len,
            output_len=workload.output_len,
        ),
        fits=memory.largest_batch > 0,
        memory=memory,
        notes=notes_on(deployment, workload, memory, load),
        **figures,
    ).defer(**curves)


def _memory(deployment: Deployment, workload: Workload, card: CardMemory) -> schema.ServedMemory:
    limit, stages = deployment.decoder.max_context, deployment.memories(workload)
    alone, together = (
        min(stage.longest_context(count) for stage in stages) for count in (1, workload.at_once)
    )
    return schema.ServedMemory(
        capacity_bytes=deployment.spec.gm.size,
        usable_bytes=card.usable,
        runtime_bytes=card.runtime,
        weight_bytes=card.weights,
        activation_bytes=card.activations,
        cache_bytes=card.spare,
        request_cache_bytes=card.cache.pages_for(workload.most_tokens) * card.page_bytes,
        largest_batch=card.sequences(workload.most_tokens),
        largest_context=min(alone, limit or alone),
        largest_context_of_batch=min(together, limit or together),
        context_bound_by="model" if limit and limit <= alone else "memory",
    )


def _means(workload: Workload, waits: Waits, span: float) -> dict[str, float]:
    """In seconds, with the `span` of the whole run."""
    latency = waits.latency.max() if workload.mode == "batch" else waits.latency.mean()
    later = {"tpot": waits.tpot.mean()} if waits.tpot.size else {}
    return {"ttft": waits.ttft.mean(), **later, "latency": latency, "span": span}


def _span(deployment: Deployment, served: Served) -> float:
    return served.schedule.times[-1] + deployment.clock.request_seconds


def _ranges(
    means: dict[str, float], workload: Workload, trust: ServingTrust
) -> dict[str, list[float]]:
    steps = trust.latency if workload.mode == "batch" else trust.tpot
    steps = steps if "tpot" in means else trust.ttft
    trusts = {"ttft": trust.ttft, "tpot": trust.tpot, "latency": steps, "span": steps}
    return {
        name: [mean * trusts[name].low, mean * trusts[name].high] for name, mean in means.items()
    }


def _figures(
    deployment: Deployment, workload: Workload, memory: CardMemory, served: Served
) -> dict[str, Any]:
    trust, span = serving_trust(deployment, workload), _span(deployment, served)
    means = _means(workload, served.waits, span)
    ranges = _ranges(means, workload, trust)
    if workload.rate:  # a queue magnifies an error in the steps, so each end is a run of its own
        for end, (pick, slowdown) in enumerate(((min, trust.tpot.low), (max, trust.tpot.high))):
            other = deployment.serve(workload, memory, slowdown)
            for name, mean in _means(workload, other.waits, _span(deployment, other)).items():
                ranges[name][end] = pick(mean, span if name == "span" else ranges[name][end])
    # An answer cannot end before its first token.
    ranges["latency"] = list(map(max, ranges["latency"], ranges["ttft"]))
    tokens = sum(request.output_len for request in served.requests)
    figures: dict[str, Any] = {
        "tokens_per_s": round(tokens / span, 6),
        "tokens_per_s_range": [round(tokens / end, 6) for end in reversed(ranges["span"])],
        "latency_basis": trust.basis,
        "basis_reason": trust.reason,
        "percentiles": {},
        "phases": _phases(deployment, served),
        "energy": _energy(deployment, served, span, tokens, trust.basis),
    }
    for name, waits in served.waits._asdict().items():
        if waits.size:
            figures[f"{name}_us"] = microseconds(means[name])
            figures[f"{name}_range_us"] = list(map(microseconds, ranges[name]))
            p50, p90, p99 = map(microseconds, np.percentile(waits, [50, 90, 99]))
            figures["percentiles"][name] = schema.Percentiles(p50_us=p50, p90_us=p90, p99_us=p99)
    return figures


def _phases(deployment: Deployment, served: Served) -> dict[str, schema.ServedPhase]:
    has_prompt = served.usages[:, usage.PROMPTS] > 0
    tokens = np.array([step.tokens for step, _ in served.schedule.runs])
    return {
        name: _phase(deployment.clock, served.usages[own], served.counts[own], tokens[own])
        for name, own in (("prefill", has_prompt), ("decode", ~has_prompt))
        if own.any()
    }


def _phase(clock: usage.Clock, usages: Array, counts: Array, tokens: Array) -> schema.ServedPhase:
    weights = counts / counts.sum()
    step, device = float(weights @ clock.seconds(usages)), clock.device_seconds(weights @ usages)
    host = {"host": max(0, step - device.sum())}
    bounds = dict(zip(usage.BOUNDS, device.sum(axis=0), strict=True)) | host
    parts = dict(zip(usage.PARTS, device.sum(axis=1), strict=True)) | host

    def ranked(seconds: dict[Any, float]) -> dict[str, float]:
        pairs = sorted(seconds.items(), key=lambda pair: -pair[1])
        return {name: us for name, each in pairs if (us := microseconds(each))}

    return schema.ServedPhase(
        steps=int(counts.sum()),
        step_us=microseconds(step),
        step_tokens=round(weights @ tokens, 3),
        bound_by=next(iter(ranked(bounds))),
        bounds_us=ranked(bounds),
        parts_us=ranked(parts),
    )


def _queue(served: Served, load: Saturation) -> schema.ServedQueue:
    schedule = served.schedule
    return schema.ServedQueue(
        peak_running=schedule.peak_sequences,
        peak_waiting=schedule.peak_queue,
        evictions=schedule.evictions,
        is_overloaded=load.served_rate is not None,
    )


def _energy(
    deployment: Deployment, served: Served, span: float, tokens: int, basis: Basis
) -> schema.ServedEnergy:
    spec = deployment.spec
    each_card = served.counts @ served.usages[:, usage.JOULES] + idle_watts(spec) * span
    # A step that the fit makes shorter than its kernels cannot pass the power limit.
    total = deployment.parallelism.cards * min(each_card, (spec.power or np.inf) * span)
    parts = deployment.clock.device_seconds(served.counts @ served.usages)
    sending = parts[usage.PARTS.index("collectives")].sum()
    return schema.ServedEnergy(
        joules=joules(total),
        joules_per_token=joules(total / tokens),
        watts=joules(total / span),
        basis=energy_basis([spec], basis, sending / span),
    )
