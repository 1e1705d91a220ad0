"""A deployment under a workload, as a report."""

from typing import Any

import numpy as np

from xpusim.configs.units import format_size
from xpusim.models.llm import usage
from xpusim.models.llm.deployment import Deployment, Served, Waits
from xpusim.models.llm.memory import CardMemory
from xpusim.models.llm.trust import ServingTrust, serving_trust
from xpusim.models.llm.workload import Workload
from xpusim.numerics.arrays import Array
from xpusim.reports import schema_serving as schema
from xpusim.reports.schema import joules, microseconds
from xpusim.reports.serving import ServingReport
from xpusim.runner.serving_plan import ways_to_fit
from xpusim.sim.energy import energy_basis, idle_watts
from xpusim.sim.trust import Basis

# A server is overloaded if this share of the requests, and this many, are not begun when the last
# one arrives.
_BACKLOG_SHARE, _FEWEST_BACKLOG = 0.05, 10


def summarize(deployment: Deployment, workload: Workload) -> ServingReport:
    decoder, parallelism, system = deployment.decoder, deployment.parallelism, deployment.system
    fullest = deployment.fullest(workload)
    memory = _memory(deployment, workload, fullest)
    figures: dict[str, Any] = {}
    if memory.largest_batch:
        served = deployment.serve(workload, fullest)
        peak = served.schedule.peak_pages * fullest.page_bytes
        memory = memory.model_copy(update={"peak_cache_bytes": peak})
        figures = _figures(deployment, workload, fullest, served)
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
        notes=_notes(deployment, workload, memory, figures),
        **figures,
    )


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
    tokens = sum(request.output_len for request in served.requests)
    figures: dict[str, Any] = {
        "tokens_per_s": round(tokens / span, 6),
        "tokens_per_s_range": [round(tokens / end, 6) for end in reversed(ranges["span"])],
        "latency_basis": trust.basis,
        "basis_reason": trust.reason,
        "percentiles": {},
        "phases": _phases(deployment, served),
        "queue": _queue(workload, served),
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


def _queue(workload: Workload, served: Served) -> schema.ServedQueue:
    schedule, last_sent = served.schedule, served.requests[-1].sent
    backlog = sum(request.first > last_sent + 1 for request in served.requests)
    is_behind = backlog >= max(_FEWEST_BACKLOG, _BACKLOG_SHARE * workload.requests)
    return schema.ServedQueue(
        peak_running=schedule.peak_sequences,
        peak_waiting=schedule.peak_queue,
        evictions=schedule.evictions,
        is_overloaded=bool(workload.rate) and is_behind,
    )


def _energy(
    deployment: Deployment, served: Served, span: float, tokens: int, basis: Basis
) -> schema.ServedEnergy:
    spec = deployment.spec
    each_card = served.counts @ served.usages[:, usage.JOULES] + idle_watts(spec) * span
    # A step that the fit makes shorter than its kernels cannot pass the power limit.
    total = deployment.parallelism.cards * min(each_card, (spec.power or np.inf) * span)
    return schema.ServedEnergy(
        joules=joules(total),
        joules_per_token=joules(total / tokens),
        watts=joules(total / span),
        basis=energy_basis([spec], basis),
    )


def _notes(
    deployment: Deployment,
    workload: Workload,
    memory: schema.ServedMemory,
    figures: dict[str, Any],
) -> list[str]:
    decoder, notes = deployment.decoder, []
    if memory.largest_batch < workload.at_once:
        ways = ways_to_fit(deployment, workload)
        short = format_size(memory.request_cache_bytes - memory.cache_bytes)
        problem = f"The weights and one request need {short} more on a card."
        if memory.largest_batch:
            problem = (
                f"The cache holds {memory.largest_batch:,} of these {workload.at_once:,} requests "
                "at their full length, so some wait."
            )
        notes.append(problem + f" All would fit with {', or with '.join(ways)}." * bool(ways))
    if figures and figures["queue"].is_overloaded:
        served = figures["tokens_per_s"] / workload.output_len.mean
        notes.append(
            f"Requests arrive faster than the {served:.3g} a second that are served, so the waits "
            "grow with --requests. Add cards, or share the rate among several such servers."
        )
    if decoder.max_context and workload.most_tokens >= decoder.max_context:
        notes.append(
            f"A request has up to {workload.most_tokens + 1:,} tokens, and the model allows "
            f"{decoder.max_context:,}; a server would refuse it."
        )
    if not decoder.max_context and memory.largest_context:
        notes.append(
            "The largest context is what memory holds; the model's own limit is not known."
        )
    if (copies := deployment.parallelism.tensor // decoder.kv_heads) > 1 and not decoder.latent:
        notes.append(
            f"There are fewer key-value heads than cards, so each is cached {copies} times."
        )
    return [*notes, *decoder.notes]
