"""Where each buffer lay, when, and which launches used it."""

from collections import Counter
from collections.abc import Mapping
from itertools import chain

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
from xpusim.sim.trace import Alloc, Block, Call, Free, GuardExit, Launch, ModelStart, Role, Trace


def describe_buffers(
    trace: Trace, timeline: Timeline, whole: Trace
) -> tuple[list[BufferReport], list[GuardReport]]:
    """A buffer lasts from the start of the first launch of its life to the end of the last.

    `trace` may be one step of the `whole`, which says what the buffers hold.
    """
    origin, latency = timeline.start, microseconds(timeline.seconds)
    starts = [microseconds(start - origin) for _, _, start, _ in timeline.counted()] + [latency]
    ends = (microseconds(end - origin) for *_, end in timeline.counted())
    buffers: dict[int, BufferReport] = {}
    guards: list[GuardReport] = []
    launched, reached = 0, 0.0
    for event in trace.events:
        if type(event) is Launch and event.task.phase == "compute":
            _note_uses(event, launched, buffers)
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
                written_by=[],
                read_by=[],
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
    _assign_roles(whole, buffers)
    for number in _live_at_peaks(trace) & buffers.keys():
        buffers[number].at_peak = True
    return list(buffers.values()), guards


def _note_uses(launch: Launch, index: int, buffers: Mapping[int, BufferReport]) -> None:
    for view, number in zip(launch.task.views, launch.buffers, strict=True):
        if buffer := buffers.get(number):
            if view.reads and index not in buffer.read_by[-1:]:
                buffer.read_by.append(index)
            if view.writes and index not in buffer.written_by[-1:]:
                buffer.written_by.append(index)


def _assign_roles(trace: Trace, buffers: Mapping[int, BufferReport]) -> None:
    """Before a model starts, only its weights and its inputs have been allocated."""
    start = next((each for each in trace.events if type(each) is ModelStart), None)
    if not (start or trace.framework):
        return
    weights, started = set(start.weights if start else ()), bool(trace.framework)
    for event in trace.events:
        if type(event) is ModelStart:
            started = True
        elif type(event) is Role and (buffer := buffers.get(event.buffer)):
            buffer.role = event.role
        elif type(event) is Alloc and (buffer := buffers.get(event.buffer)):
            if not started:
                buffer.role = "weights" if event.buffer in weights else "inputs"
            elif event.origin.step_phase == "optimizer":
                buffer.role = "optimizer_scratch"
            else:
                buffer.role = "activations" if event.kind == "tensor" else "workspaces"


def _live_at_peaks(trace: Trace) -> set[int]:
    """The buffers that are live when their level is at its fullest, in the order of submission."""
    blocks: dict[int, Block] = {}
    # The places of each buffer's allocation and release, and of each level's peak.
    allocated, freed, peak_at = dict[int, int](), dict[int, int](), dict[tuple[int, str], int]()
    live, peak = Counter[tuple[int, str]](), Counter[tuple[int, str]]()
    for place, event in enumerate(chain(trace.resident, trace.events)):
        if type(event) is Alloc and not event.block.is_lent:
            blocks[event.buffer], allocated[event.buffer] = event.block, place
            live[level := event.block[:2]] += event.block.footprint
            if live[level] > peak[level]:
                peak[level], peak_at[level] = live[level], place
        elif type(event) is Free and (block := blocks.get(event.buffer)):
            live[block[:2]] -= block.footprint
            freed[event.buffer] = place
    return {
        number
        for number, block in blocks.items()
        if allocated[number] <= (at := peak_at.get(block[:2], -1)) < freed.get(number, at + 1)
    }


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
