"""A trace, scheduled and added up into a report."""

import weakref
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cache, partial
from pathlib import Path
from typing import cast

from xpusim.configs import DeviceSpec, load_spec
from xpusim.devices import Context, InvalidArgument, Measurement
from xpusim.reports.arithmetic import product_types
from xpusim.reports.buffers import describe_buffers, describe_shortage, describe_spills
from xpusim.reports.energy import describe_energy
from xpusim.reports.findings import describe_findings, quoted_sources
from xpusim.reports.launches import LaunchRows
from xpusim.reports.layers import GraphFacts, describe_model, describe_tensors
from xpusim.reports.module_step import reported_step
from xpusim.reports.pytorch import describe_pytorch
from xpusim.reports.report import Report
from xpusim.reports.schema import LevelReport, ModuleReport, microseconds
from xpusim.reports.schema_overview import OverviewReport
from xpusim.reports.system import describe_system
from xpusim.sim.energy import run_energy
from xpusim.sim.memories import qualified
from xpusim.sim.placing import on_device, place
from xpusim.sim.pricing import machines_of
from xpusim.sim.substitutes import multiplier_note, reference_note
from xpusim.sim.timeline import Timeline, schedule
from xpusim.sim.trace import (
    TRACE_VERSION,
    Alloc,
    Block,
    Free,
    Launch,
    ModelStart,
    Note,
    Task,
    Trace,
)
from xpusim.sim.trust import overall_trust


def summarize(
    source: Context | Measurement | Trace,
    device: str | Path | DeviceSpec | None = None,
    overrides: Mapping[str, object] | None = None,
) -> Report:
    """The report of a trace, of a measured region, or of all that a context's device has done.

    With `device` or `overrides`, the same work is placed and costed on another spec of its kind.
    """
    if not isinstance(source, Context | Measurement | Trace):
        raise InvalidArgument(
            f"summarize takes a context, a measured region or a trace, not {type(source).__name__}."
        )
    trace = source if isinstance(source, Trace) else source.trace()
    if trace.version != TRACE_VERSION:
        raise InvalidArgument(
            f"The trace has version {trace.version}, and this xpusim reads {TRACE_VERSION}; "
            "record it again."
        )
    if device is not None or overrides:
        if trace.shortage:
            raise InvalidArgument(
                "The trace ends where its program ran out of memory, so it holds only part of the "
                "work; run the program on the other device."
            )
        trace = place(on_device(trace, load_spec(device, overrides) if device else None, overrides))
    return report_of(trace, GraphFacts())


def report_of(trace: Trace, facts: GraphFacts | None) -> Report:
    """A model's section is added only with `facts`."""
    spec, timeline = trace.spec, schedule(trace)
    trust, shown, whole, module = overall_trust(spec, timeline), trace, timeline, None
    start = next((each for each in trace.events if type(each) is ModelStart), None)
    pytorch = trace.framework and describe_pytorch(trace, trace.framework, timeline, trust)
    if pytorch and start:
        module, start = ModuleReport(inputs=describe_tensors(start.inputs), batch=start.batch), None
        shown, timeline = reported_step(trace, timeline, pytorch)
    latency = timeline.seconds
    staging = dict.fromkeys(("upload", "prepare", "download"), 0.0)
    for priced in timeline.priced:
        if priced.task.phase != "compute":
            staging[priced.task.phase] += microseconds(priced.cost.seconds)
    memory, operations = _totals(trace, timeline)
    energy = run_energy(trace, timeline)
    rows = LaunchRows(shown, timeline, energy)
    buffers = cache(partial(describe_buffers, shown, timeline, trace))
    findings = describe_findings(trace.findings, timeline)
    report = Report(
        target=trace.target,
        device=spec.name,
        overrides=spec.overrides,
        cycles=round(latency * spec.clock),
        latency_us=microseconds(latency),
        latency_range_us=(microseconds(latency * trust.low), microseconds(latency * trust.high)),
        latency_basis=trust.basis,
        device_validated=all(each.accuracy.validated for each, host in trace.devices if not host),
        host=spec.host.stack,
        host_us=microseconds(timeline.host_seconds),
        cache=spec.cache,
        precision=trace.precision,
        staging_us={phase: round(us, 6) for phase, us in staging.items()},
        memory=memory,
        operations=operations,
        launches=[],
        staging=[],
        spills=[],
        buffers=[],
        guards=[],
        checked=trace.checked,
        findings=findings,
        notes=list(dict.fromkeys(filter(None, _notes(trace)))),
        outputs=describe_tensors(trace.outputs),
        model=describe_model(trace, start, timeline, rows, facts) if start and facts else None,
        stopped_by=trace.stopped_by,
        shortage=describe_shortage(trace.shortage) if trace.shortage else None,
        sources=quoted_sources(timeline, findings),
        pytorch=pytorch,
        module=module,
        energy=describe_energy(trace, energy, latency, trust.basis),
        system=describe_system(shown, trace.system, timeline, memory) if trace.system else None,
    )
    if facts and not facts.can_wait:  # its functions hold the model, which the report must not
        facts = GraphFacts(batch_dimension=facts.batch_dimension)
    return report.defer(
        overview=partial(_overview, weakref.ref(report), trace, whole, facts),
        launches=lambda: rows.counted,
        staging=rows.staging,
        product_types=partial(product_types, timeline),
        spills=partial(describe_spills, trace),
        buffers=lambda: buffers()[0],
        guards=lambda: buffers()[1],
    )


def _overview(
    report: "weakref.ref[Report]", trace: Trace, timeline: Timeline, facts: GraphFacts | None
) -> OverviewReport:
    """A report that held itself would keep its trace until the next collection."""
    from xpusim.reports.overview_changes import overview_of_trace

    return overview_of_trace(cast(Report, report()), trace, timeline, facts)


def _notes(trace: Trace) -> Iterator[str | None]:
    machines, seen = machines_of(trace), set[tuple[Task, int]]()
    for number, (spec, _) in enumerate(trace.devices):
        if (prefix := trace.prefix(number)) and not (trace.system and spec.name == trace.spec.name):
            yield f"Names that start with {prefix} are those of a further card: {spec.name}."
    for event in trace.events:
        if type(event) is Note:
            yield event.text
        elif type(event) is Launch and (key := (event.task, event.device)) not in seen:
            seen.add(key)
            yield multiplier_note(
                trace.devices[event.device].spec, machines[event.device], event.task
            )
    if trace.precision == "float32":
        yield reference_note(trace.spec)
    if trace.shortage and trace.shortage.message not in (trace.stopped_by or ""):
        yield trace.shortage.message


def _totals(trace: Trace, timeline: Timeline) -> tuple[dict[str, LevelReport], dict[str, int]]:
    """Each memory level's peak and traffic, and each engine's operations."""
    peak = Counter(
        {qualified(trace.prefix(d), level): n for (d, level), n in _peaks(trace).items()}
    )
    read, written, operations = Counter[str](), Counter[str](), Counter[str]()
    for priced, total in timeline.totals.items():
        cost, own = priced.cost, partial(qualified, trace.prefix(priced.device))
        for sums, parts in (
            (read, cost.read_bytes),
            (written, cost.written_bytes),
            (operations, cost.operations),
        ):
            for name, count in parts.items():
                sums[own(name)] += count * total.launches
        for name, held in cost.cached_bytes.items():
            peak[own(name)] = max(peak[own(name)], held)
    levels = {}
    for device, machine in enumerate(machines_of(trace)):
        for name, level in machine.levels.items():
            key, usage = qualified(trace.prefix(device), name), trace.usage.get((device, name))
            levels[key] = LevelReport(
                capacity_bytes=usage.capacity_bytes if usage else level.size,
                bytes_per_s=level.bandwidth,
                peak_bytes=peak[key],
                read_bytes=read[key],
                written_bytes=written[key],
                reserved_bytes=usage.reserved_bytes if usage else 0,
                fragmentation=round(usage.fragmentation, 6) if usage else 0,
            )
    return levels, dict(+operations)


def _peaks(trace: Trace) -> dict[tuple[int, str], int]:
    """The most bytes that are alive at once, by device and level."""
    blocks: dict[int, Block] = {}
    live, peak = Counter[tuple[int, str]](), Counter[tuple[int, str]]()
    for events in (trace.resident, trace.events):
        for event in events:
            if type(event) is Alloc:
                blocks[event.buffer] = block = event.block
                live[key := block[:2]] += block.footprint * (not block.is_lent)
                if live[key] > peak[key]:
                    peak[key] = live[key]
            elif type(event) is Free:
                block = blocks.pop(event.buffer)
                live[block[:2]] -= block.footprint * (not block.is_lent)
    return peak
