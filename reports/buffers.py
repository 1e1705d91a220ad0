"""Where each buffer lay, and when."""

from xpusim.memory.space import Shortage
from xpusim.reports.launches import line_of
from xpusim.reports.schema import (
    BlockReport,
    BufferReport,
    GuardReport,
    ShortageReport,
    SpillReport,
    microseconds,
)
from xpusim.sim.memories import qualified
from xpusim.sim.timeline import Timeline
from xpusim.sim.trace import Alloc, Call, Free, GuardExit, Launch, Trace


def describe_buffers(
    trace: Trace, timeline: Timeline
) -> tuple[list[BufferReport], list[GuardReport]]:
    """A buffer lasts from the start of the first launch of its life to the end of the last."""
    origin, latency = timeline.start, microseconds(timeline.seconds)
    starts = [microseconds(start - origin) for _, _, start, _ in timeline.counted()] + [latency]
    ends = (microseconds(end - origin) for *_, end in timeline.counted())
    buffers: dict[int, BufferReport] = {}
    guards: list[GuardReport] = []
    launched, reached = 0, 0.0
    for event in trace.events:
        if type(event) is Launch and event.task.phase == "compute":
            reached, launched = max(reached, next(ends)), launched + 1
        elif type(event) is Alloc and event.nbytes:
            block = event.block
            buffers[event.buffer] = BufferReport(
                name=event.name,
                level=qualified(trace.prefix(block.device), block.level),
                offset=block.offset,
                nbytes=block.footprint,
                start_us=starts[launched] if launched else 0,
                end_us=latency,
                spilled=block.l3_free_bytes is not None,
            )
        elif type(event) is Free and (buffer := buffers.get(event.buffer)):
            buffer.start_us, buffer.end_us = min(buffer.start_us, reached), reached
        elif type(event) is GuardExit:
            own = [buffers[each] for each in event.buffers if each in buffers]
            for each in own:
                each.guard = len(guards)
            if own:
                first = min(each.start_us for each in own)
                guards.append(GuardReport(name=event.owner, start_us=first, end_us=reached))
    return list(buffers.values()), guards


def describe_spills(trace: Trace) -> list[SpillReport]:
    spills, operators = [], list[str]()
    for event in trace.events:
        if type(event) is Call:
            operators = operators[:-1] if event.returns else [*operators, event.operator]
        elif type(event) is Alloc and event.block.l3_free_bytes is not None:
            spills.append(
                SpillReport(
                    buffer=event.name,
                    nbytes=event.nbytes,
                    l3_free_bytes=event.block.l3_free_bytes,
                    operator=operators[-1] if operators else None,
                    location=line_of(event.origin.site),
                )
            )
    return spills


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
