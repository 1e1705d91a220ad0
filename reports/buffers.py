"""Where each buffer lay and when, and which launch waited for which."""

from collections.abc import Sequence

from xpusim.memory.allocation import Allocation
from xpusim.memory.space import Shortage
from xpusim.reports.schema import (
    BlockReport,
    BufferReport,
    GuardReport,
    ShortageReport,
    microseconds,
)
from xpusim.sim.timeline import TimedLaunch
from xpusim.sim.trace import Allocated, GuardExit, HostWait, Launch, Released, Spill, TraceEvent


def describe_buffers(
    events: Sequence[TraceEvent], counted: Sequence[TimedLaunch], origin: float, latency: float
) -> tuple[list[BufferReport], list[GuardReport]]:
    """A buffer lasts from the start of the first launch of its life to the end of the last."""
    starts = [microseconds(each.start - origin) for each in counted] + [microseconds(latency)]
    ends = [microseconds(each.end - origin) for each in counted]
    buffers: dict[Allocation, BufferReport] = {}
    guards: list[GuardReport] = []
    launched, reached = 0, 0.0
    for event in events:
        if isinstance(event, Launch) and event.phase == "compute":
            reached, launched = max(reached, ends[launched]), launched + 1
        elif isinstance(event, Allocated) and (new := event.allocation).nbytes:
            buffers[new] = BufferReport(
                name=new.name,
                level=new.level,
                offset=new.address - new.space.root.base,
                nbytes=new.footprint,
                start_us=starts[launched] if launched else 0,
                end_us=starts[-1],
            )
        elif isinstance(event, Released) and (buffer := buffers.get(event.allocation)):
            buffer.start_us, buffer.end_us = min(buffer.start_us, reached), reached
        elif isinstance(event, Spill) and event.allocation in buffers:
            buffers[event.allocation].spilled = True
        elif isinstance(event, GuardExit):
            own = [buffers[each] for each in event.allocations if each in buffers]
            for each in own:
                each.guard = len(guards)
            if own:
                first = min(each.start_us for each in own)
                guards.append(GuardReport(name=event.owner, start_us=first, end_us=reached))
    return list(buffers.values()), guards


def describe_shortage(shortage: Shortage) -> ShortageReport:
    return ShortageReport(
        level=shortage.level,
        capacity_bytes=shortage.capacity,
        buffer=shortage.owner,
        nbytes=shortage.nbytes,
        blocks=[
            BlockReport(offset=at, nbytes=size, name=name) for at, size, name in shortage.blocks
        ],
    )


def waits(events: Sequence[TraceEvent]) -> list[list[int]]:
    """For each counted launch, those on other streams that it or the host waited for."""
    counted: dict[int, tuple[int, str]] = {}
    result: list[list[int]] = []
    by_host: tuple[int, ...] = ()
    for event in events:
        if isinstance(event, HostWait):
            by_host += event.after
        elif isinstance(event, Launch) and event.phase == "compute":
            earlier = (counted[n] for n in (*event.after, *by_host) if n in counted)
            result.append(sorted({index for index, stream in earlier if stream != event.stream}))
            counted[event.number], by_host = (len(counted), event.stream), ()
    return result
