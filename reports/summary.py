"""A context's trace, replayed and added up into a report."""

import heapq
import linecache
from collections import Counter
from collections.abc import Container, Sequence

from xpusim.configs import XPUSpec
from xpusim.devices import Context, Finding, Measurement
from xpusim.devices.device import Device
from xpusim.memory.sites import Site
from xpusim.reports.buffers import describe_buffers, waits
from xpusim.reports.lines import describe_kernel
from xpusim.reports.schema import (
    AdviceReport,
    FindingReport,
    LaunchReport,
    LevelReport,
    Report,
    SpillReport,
    Traffic,
    microseconds,
)
from xpusim.sim.advice import advise
from xpusim.sim.programs import Programs
from xpusim.sim.timeline import TimedLaunch, replay
from xpusim.sim.trace import Allocated, Note, Released, Spill, TraceEvent
from xpusim.sim.trust import launch_trust, overall_trust

_CONTEXT_LINES = 2
# A tile launch has up to hundreds of spans, so only the longest launches keep theirs.
_LAUNCHES_WITH_SPANS = 100


def summarize(source: Context | Measurement) -> Report:
    """The report of a measured region, or of everything on a context's device so far."""
    device, spec = source.device, source.device.spec
    if isinstance(source, Measurement):
        (events, findings), live = source.contents(), source.live_at_start
    else:
        events, findings, live = (
            device.trace.events,
            device.checks.findings,
            device.trace.live_at_start,
        )
    timeline = replay(events, spec)
    timed, origin, latency = timeline.launches, timeline.start, timeline.end - timeline.start
    counted = [each for each in timed if each.launch.phase == "compute"]
    staging = [_launch(each, 0, spec.clock) for each in timed if each.launch.phase != "compute"]
    operations: Counter[str] = Counter()
    for each in counted:
        operations.update(each.cost.operations)
    trust = overall_trust(spec, timeline)
    spills = [event for event in events if isinstance(event, Spill)]
    spilled = {spill.allocation.address for spill in spills}
    tiled = (each for each in counted if each.cost.programs)
    longest = heapq.nlargest(_LAUNCHES_WITH_SPANS, tiled, key=lambda each: each.cost.seconds)
    detailed = {each.launch for each in longest}
    launches = [
        _launch(each, origin, spec.clock, spilled, each.launch in detailed) for each in counted
    ]
    for launch, earlier in zip(launches, waits(events), strict=True):
        launch.waits_for = earlier
    buffers, guards = describe_buffers(events, counted, origin, latency)
    return Report(
        device=spec.name,
        overrides=spec.overrides,
        cycles=round(latency * spec.clock),
        latency_us=microseconds(latency),
        latency_range_us=(microseconds(latency * trust.low), microseconds(latency * trust.high)),
        latency_basis=trust.basis,
        device_validated=bool(spec.accuracy.validated),
        host=spec.host.stack,
        host_us=microseconds(timeline.host_seconds),
        cache=spec.cache,
        precision=device.precision,
        staging_us={
            phase: round(sum(row.duration_us for row in staging if row.phase == phase), 6)
            for phase in ("upload", "prepare", "download")
        },
        memory=_memory(device, live, events, counted),
        operations=dict(+operations),
        launches=launches,
        sources=_sources(launches, findings),
        buffers=buffers,
        guards=guards,
        checked=device.checks.enabled,
        staging=staging,
        spills=[_spill(spill) for spill in spills],
        findings=[_finding(finding) for finding in findings],
        notes=_notes(device, events),
    )


def _notes(device: Device, events: Sequence[TraceEvent]) -> list[str]:
    notes, spec = [event.text for event in events if isinstance(event, Note)], device.spec
    int16_only = isinstance(spec, XPUSpec) and not spec.sdnn.macs_per_cycle.float32
    if int16_only and device.precision == "float32":
        notes.append(
            f"The values are reference arithmetic, not the card's: {spec.name} has no float "
            "multiplier. Products are timed in int16, from operands stored as floats."
        )
    return list(dict.fromkeys(notes))


def _sources(
    launches: Sequence[LaunchReport], findings: Sequence[Finding]
) -> dict[str, dict[int, str]]:
    wanted: set[tuple[str, int, int]] = set()
    for kernel in (launch.kernel for launch in launches if launch.kernel):
        wanted.add((kernel.file, kernel.first_line, kernel.last_line))
        wanted.update((each.file, each.line, each.line) for each in kernel.lines)
    for file, line in (each.location for each in findings if each.location and each.location.line):
        wanted.add((file, line - _CONTEXT_LINES, line + _CONTEXT_LINES))
    sources: dict[str, dict[int, str]] = {}
    for file, first, last in sorted(wanted):
        if file not in sources:
            linecache.checkcache(file)
        texts = ((n, linecache.getline(file, n)) for n in range(first, last + 1))
        sources.setdefault(file, {}).update((n, text.rstrip()) for n, text in texts if text)
    return sources


def _launch(
    timed: TimedLaunch,
    origin: float,
    clock: float,
    spilled: Container[int] = (),
    spans: bool = False,
) -> LaunchReport:
    launch, cost = timed.launch, timed.cost
    seconds = timed.end - timed.start if launch.phase == "compute" else cost.seconds
    programs = cost.programs and (cost.programs if spans else cost.programs._replace(spans=()))
    return LaunchReport(
        name=launch.name,
        operator=launch.operator,
        layer=launch.layer,
        stream=launch.stream,
        engine=cost.engine,
        phase=launch.phase,
        start_us=microseconds(timed.start - origin),
        duration_us=microseconds(seconds),
        cycles=round(seconds * clock),
        bound_by=cost.bound_by,
        traffic={
            level: Traffic(
                read_bytes=cost.read_bytes.get(level, 0),
                written_bytes=cost.written_bytes.get(level, 0),
            )
            for level in cost.read_bytes | cost.written_bytes
        },
        operations=cost.operations,
        unit_us={"launch": microseconds(cost.fixed_seconds)}
        | {unit: microseconds(busy) for unit, busy in cost.unit_seconds.items()},
        plan=cost.plan,
        roofline_us=microseconds(cost.roofline_seconds),
        peak_ops_per_s=round(cost.peak_rate),
        basis=launch_trust(timed).basis,
        advice=[
            AdviceReport(text=text, saves_us=microseconds(saved), measured=measured)
            for text, saved, measured in advise(timed, spilled)
        ],
        location=_line(launch.site),
        kernel=describe_kernel(
            launch.work, programs, launch.machine.spec.gm.line, cost.fixed_seconds
        )
        if programs and isinstance(launch.work, Programs)
        else None,
    )


def _line(site: Site | None) -> str | None:
    return str(site) if site else None


def _finding(finding: Finding) -> FindingReport:
    return FindingReport(
        kind=finding.kind.value,
        severity=finding.severity,
        message=finding.message,
        location=_line(finding.location),
        hint=finding.hint,
        count=finding.count,
        operator=finding.operator,
        launch=finding.launch,
        buffer=finding.buffer,
        allocated_at=_line(finding.allocated_at),
        released_at=_line(finding.released_at),
        program=list(finding.program) if finding.program else None,
    )


def _spill(spill: Spill) -> SpillReport:
    allocation = spill.allocation
    return SpillReport(
        buffer=allocation.name,
        nbytes=allocation.nbytes,
        l3_free_bytes=spill.l3_free_bytes,
        operator=spill.operator,
        location=_line(allocation.allocated_at),
    )


def _memory(
    device: Device,
    live_at_start: Counter[str],
    events: Sequence[TraceEvent],
    counted: Sequence[TimedLaunch],
) -> dict[str, LevelReport]:
    levels = {
        name: LevelReport(capacity_bytes=level.size, bytes_per_s=level.bandwidth)
        for each in device.with_host()
        for name, level in each.machine.levels.items()
    }
    for each in device.with_host():
        for space in filter(None, (each.l3, each.gm)):
            level = each.spec.gm if space is each.gm else getattr(each.spec, space.name)
            levels[space.name].capacity_bytes = level.size
            levels[space.name].reserved_bytes = space.peak_bytes
            levels[space.name].fragmentation = round(space.peak_fragmentation, 6)
    live, peak = Counter(live_at_start), Counter(live_at_start)
    for event in events:
        if isinstance(event, Allocated | Released):
            name, footprint = event.allocation.level, event.allocation.footprint
            live[name] += footprint if isinstance(event, Allocated) else -footprint
            peak[name] = max(peak[name], live[name])
    read: Counter[str] = Counter()
    written: Counter[str] = Counter()
    for timed in counted:
        read.update(timed.cost.read_bytes)
        written.update(timed.cost.written_bytes)
        for name, held in timed.cost.cached_bytes.items():
            peak[name] = max(peak[name], held)
    for name, level in levels.items():
        level.peak_bytes, level.read_bytes, level.written_bytes = (
            peak[name],
            read[name],
            written[name],
        )
    return levels
