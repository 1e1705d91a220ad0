"""The steps, the memory and the assumptions of a PyTorch program, from its trace."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Literal, get_args

from xpusim.memory.origins import ScriptSite, Site, StepPhase
from xpusim.reports.launches import line_of
from xpusim.reports.schema import joules, microseconds
from xpusim.reports.schema_pytorch import (
    AssumptionReport,
    HolderReport,
    OperatorReport,
    StepReport,
    TorchMemoryReport,
    TorchReport,
    WaitReport,
)
from xpusim.sim.energy import run_energy
from xpusim.sim.steps import Step, step_ending, steps_of, without_hidden_waits
from xpusim.sim.timeline import Timeline
from xpusim.sim.trace import (
    Alloc,
    Assumption,
    Framework,
    Free,
    MemoryRole,
    OutOfMemory,
    Role,
    Trace,
)
from xpusim.sim.trust import Trust
from xpusim.sim.work import Collective

# A step is bound by something other than the card if that costs more than this share of it.
_NOTICEABLE = 0.1
_MAX_HOLDERS = 50
_ENDINGS = {"optimizer": "a step of {}", "backward": "a backward pass", "module": "a call of {}"}


def describe_pytorch(
    trace: Trace, framework: Framework, timeline: Timeline, trust: Trust
) -> TorchReport:
    steps, ending = steps_of(timeline), step_ending(timeline)
    has_waits = any(each.milestone.kind == "sync" for each in timeline.milestones)
    unhindered = steps_of(without_hidden_waits(trace, timeline)) if steps and has_waits else steps
    later = sorted(range(1, len(steps)), key=lambda index: steps[index].seconds)
    first, steady = (
        _step(trace, timeline, steps[chosen[0]], unhindered[chosen[0]], trust) if chosen else None
        for chosen in (range(len(steps)), later[(len(later) - 1) // 2 :])
    )
    assumed = Counter((e.text, line_of(e.site)) for e in trace.events if type(e) is Assumption)
    unknown = (i for i, each in enumerate(timeline.launches) if each.task.assumed)
    return TorchReport(
        version=framework.version,
        steps=len(steps),
        step_ends_at=_ENDINGS[ending.kind].format(ending.name) if ending else None,
        first_step=first,
        steady_step=steady,
        memory=_memory(trace, framework),
        assumptions=[
            AssumptionReport(text=text, location=line, count=count)
            for (text, line), count in assumed.items()
        ],
        unknown_operators=_operators(timeline, unknown),
        cards=trace.system.cards if trace.system and framework.rank is not None else 1,
        rank=framework.rank,
    )


def _step(
    trace: Trace, timeline: Timeline, step: Step, unhindered: Step, trust: Trust
) -> StepReport:
    own = range(len(timeline.launches))[step.launches]
    counted = [index for index in own if timeline.launches[index].task.phase == "compute"]
    phases: dict[str, float] = dict.fromkeys(get_args(StepPhase), 0.0)
    exchanges = {
        index for index in counted if type(timeline.launches[index].task.work) is Collective
    }
    computing = [index for index in counted if index not in exchanges]
    for index in computing:
        phase = timeline.launches[index].origin.step_phase or "forward"
        phases[phase] += timeline.ends[index] - timeline.starts[index]
    milestones = (each.milestone for each in timeline.milestones[step.milestones])
    waits = Counter((each.name, line_of(each.site)) for each in milestones if each.kind == "sync")
    busy = min(step.seconds, timeline.busy_seconds_of(counted))
    exposed = max(0.0, busy - timeline.busy_seconds_of(computing)) if exchanges else 0.0
    without_waits = min(step.seconds, max(unhindered.seconds, busy, step.host_seconds))
    bound_by: Literal["device", "host", "synchronization", "communication"] = "device"
    if without_waits < (1 - _NOTICEABLE) * step.seconds:
        bound_by = "synchronization"
    elif exposed > max(_NOTICEABLE * step.seconds, step.seconds - busy):
        bound_by = "communication"
    elif busy < (1 - _NOTICEABLE) * step.seconds:
        bound_by = "host"
    energy = run_energy(trace, timeline.part(step.launches, step.start, step.end))
    return StepReport(
        latency_us=microseconds(step.seconds),
        latency_range_us=(
            microseconds(step.seconds * trust.low),
            microseconds(step.seconds * trust.high),
        ),
        device_us=microseconds(busy),
        host_us=microseconds(step.host_seconds),
        launches=len(counted),
        bound_by=bound_by,
        phase_us={phase: microseconds(seconds) for phase, seconds in phases.items() if seconds},
        hidden_waits=[
            WaitReport(call=call, location=line, count=count)
            for (call, line), count in waits.most_common()
        ],
        without_waits_us=microseconds(without_waits),
        operators=_operators(timeline, counted),
        joules=joules(sum(each.joules for each in energy.values())),
        communication_us=microseconds(timeline.busy_seconds_of(sorted(exchanges))),
        exposed_communication_us=microseconds(exposed),
    )


def _operators(timeline: Timeline, launches: Iterable[int]) -> list[OperatorReport]:
    """The dearest first."""
    counts, seconds = Counter[str](), defaultdict[str, float](float)
    for index in launches:
        counts[name := timeline.launches[index].task.name] += 1
        seconds[name] += timeline.ends[index] - timeline.starts[index]
    return [
        OperatorReport(name=name, launches=counts[name], time_us=microseconds(seconds[name]))
        for name in sorted(seconds, key=lambda name: -seconds[name])
    ]


def _memory(trace: Trace, framework: Framework) -> TorchMemoryReport:
    roles = {each.buffer: each.role for each in trace.events if type(each) is Role}
    alive = _alive_at_peak(trace)
    split = dict.fromkeys(get_args(MemoryRole), 0)
    counts, sizes = Counter[tuple[str | None, str | None, str, str | None]](), Counter[object]()
    for alloc in alive:
        site, module, phase = alloc.origin
        role = roles.get(
            alloc.buffer, "optimizer_scratch" if phase == "optimizer" else "activations"
        )
        split[role] += alloc.block.footprint
        key = (
            line_of(site),
            module and re.sub(r"(?<=\.)\d+\b", "*", module),
            role,
            _library_line(site) if role == "activations" else None,
        )
        counts[key] += 1
        sizes[key] += alloc.block.footprint
    allocated, usage = sum(split.values()), trace.usage[0, "gm"]
    return TorchMemoryReport(
        allocated_peak_bytes=allocated,
        reserved_peak_bytes=usage.reserved_bytes,
        context_bytes=framework.context_bytes,
        capacity_bytes=usage.capacity_bytes,
        peak_phase=alive[-1].origin.step_phase if alive else None,
        split_bytes=split | {"holes": usage.reserved_bytes - allocated},
        holders=[
            HolderReport(
                location=key[0],
                module=key[1],
                role=key[2],
                tensors=counts[key],
                nbytes=sizes[key],
                library_line=key[3],
            )
            for key in sorted(counts, key=lambda key: -sizes[key])[:_MAX_HOLDERS]
        ],
        out_of_memory_errors=sum(type(each) is OutOfMemory for each in trace.events),
    )


def _library_line(site: Site | None) -> str | None:
    if not (isinstance(site, ScriptSite) and site.frames) or site.frames[0][:2] == tuple(site):
        return None
    return line_of(Site(*site.frames[0][:2]))


def _alive_at_peak(trace: Trace) -> list[Alloc]:
    events = [each for each in trace.events if type(each) is Alloc or type(each) is Free]
    sizes: dict[int, int] = {}
    total = peak = end = 0
    for position, event in enumerate(events, 1):
        if type(event) is Alloc:
            total += sizes.setdefault(event.buffer, event.block.footprint)
            if total > peak:
                peak, end = total, position
        else:
            total -= sizes.pop(event.buffer)
    freed = {each.buffer for each in events[:end] if type(each) is Free}
    return [e for e in events[:end] if type(e) is Alloc and e.nbytes and e.buffer not in freed]
