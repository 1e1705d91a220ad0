"""What fills a PyTorch program's memory at its peak, and on the way there."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import get_args

from xpusim.memory.origins import ScriptSite, Site
from xpusim.reports.launches import line_of
from xpusim.reports.schema import microseconds
from xpusim.reports.schema_pytorch import HolderReport, MemoryCurve, MemorySample, TorchMemoryReport
from xpusim.sim.steps import Step
from xpusim.sim.timeline import Timeline
from xpusim.sim.trace import Alloc, Framework, Free, Launch, MemoryRole, OutOfMemory, Role, Trace

_MAX_HOLDERS = 50
_MAX_SAMPLES = 150


def describe_memory(trace: Trace, framework: Framework) -> TorchMemoryReport:
    roles, alive = _known_roles(trace), _alive_at_peak(trace)
    split = dict.fromkeys(get_args(MemoryRole), 0)
    counts, sizes = Counter[tuple[str | None, str | None, str, str | None]](), Counter[object]()
    for alloc in alive:
        (site, module, _), role = alloc.origin, _role(alloc, roles)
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
    refusals = [each for each in trace.events if type(each) is OutOfMemory]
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
        out_of_memory_errors=len(refusals),
        refused_bytes=refusals[-1].nbytes if refusals else None,
        free_bytes=refusals[-1].free_bytes if refusals else None,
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


def memory_curve(trace: Trace, timeline: Timeline, steps: Sequence[Step]) -> MemoryCurve | None:
    """The host allocates ahead of the card, so a tensor counts from the launch after it."""
    fullest = list(_fullest_before_launches(trace))
    totals = [sum(split.values()) for split in fullest]
    if not timeline.launches or not any(totals):
        return None
    peak_at = min(totals.index(max(totals)), len(timeline.launches) - 1)
    number, own, start, end = _stretch_of(peak_at, timeline, steps)
    # What is allocated after the last launch belongs to the run's end.
    places = range(own.start, own.stop + (own.stop == len(timeline.launches)))
    chosen: dict[int, tuple[int, float]] = {}
    now = start
    for place in places:
        now = min(end, max(now, timeline.starts[place]) if place < own.stop else end)
        share = int(_MAX_SAMPLES * (now - start) / (end - start or 1))
        if share not in chosen or totals[place] > totals[chosen[share][0]]:
            chosen[share] = place, now
    samples = [
        MemorySample(
            time_us=microseconds(time - start),
            phase=timeline.launches[min(place, own.stop - 1)].origin.step_phase,
            split_bytes={role: nbytes for role, nbytes in fullest[place].items() if nbytes},
        )
        for place, time in chosen.values()
    ]
    return MemoryCurve(step=number, duration_us=microseconds(end - start), samples=samples)


def _stretch_of(
    launch: int, timeline: Timeline, steps: Sequence[Step]
) -> tuple[int | None, range, float, float]:
    """The step that holds a launch, or else all before the first step or after the last."""
    everything = range(len(timeline.launches))
    for number, step in enumerate(steps, 1):
        if launch in (own := everything[step.launches]):
            return number, own, step.start, step.end
    if not steps:
        return None, everything, timeline.start, timeline.end
    if launch < steps[0].launches.start:
        return None, everything[: steps[0].launches.start], timeline.start, steps[0].start
    return None, everything[steps[-1].launches.stop :], steps[-1].end, timeline.end


def _fullest_before_launches(trace: Trace) -> Iterator[dict[str, int]]:
    """The bytes by role at their most since the launch before: for each launch, and for the end."""
    roles, alive = _known_roles(trace), dict[int, Alloc]()
    split: dict[str, int] = dict.fromkeys(get_args(MemoryRole), 0)
    fullest: dict[str, int] | None = None
    for event in trace.events:
        if type(event) is Alloc:
            alive[event.buffer] = event
            split[_role(event, roles)] += event.block.footprint
            if fullest is None or sum(split.values()) > sum(fullest.values()):
                fullest = dict(split)
        elif type(event) is Free:
            freed = alive.pop(event.buffer)
            split[_role(freed, roles)] -= freed.block.footprint
        elif type(event) is Launch:
            yield fullest or dict(split)
            fullest = None
    yield fullest or split


def _known_roles(trace: Trace) -> dict[int, MemoryRole]:
    return {each.buffer: each.role for each in trace.events if type(each) is Role}


def _role(alloc: Alloc, known: Mapping[int, MemoryRole]) -> MemoryRole:
    in_optimizer = alloc.origin.step_phase == "optimizer"
    return known.get(alloc.buffer, "optimizer_scratch" if in_optimizer else "activations")
