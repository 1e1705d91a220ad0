"""A trace's memory as the snapshot that PyTorch's viewer, pytorch.org/memory_viz, opens."""

from bisect import bisect_left
from typing import Any

from xpusim.memory.origins import Origin
from xpusim.sim.trace import Alloc, Free, OutOfMemory, Segment, Trace


def memory_snapshot(trace: Trace) -> dict[str, Any]:
    """The segments at the trace's end, and every event that led there."""
    history = _History()
    for event in trace.events:
        if type(event) is Segment:
            history.reserve(event)
        elif type(event) is Alloc and event.nbytes:
            history.allocate(event)
        elif type(event) is Free and event.buffer in history.live:
            history.free(event)
        elif type(event) is OutOfMemory:
            frames = history.frames(Origin(event.site))
            entry = {"action": "oom", "size": event.nbytes, "device_free": event.free_bytes}
            history.events.append(entry | {"stream": 0, "frames": frames, "time_us": 0})
    for order, entry in enumerate(history.events):
        entry["time_us"] = order  # the viewer needs only their order
    return {"segments": history.describe_segments(), "device_traces": [history.events]}


class _History:
    def __init__(self) -> None:
        self.events: list[dict[str, Any]] = []
        self.live: dict[int, Alloc] = {}
        self._segments: list[Segment] = []
        self._frames: dict[Origin, list[dict[str, Any]]] = {}

    def frames(self, origin: Origin) -> list[dict[str, Any]]:
        """The module stands as the innermost frame."""
        if origin not in self._frames:
            site, layer, phase = origin
            stack = [("module", 0, f"{layer} ({phase})")] if layer else []
            stack += getattr(site, "frames", ())
            keys = ("filename", "line", "name")
            self._frames[origin] = [dict(zip(keys, each, strict=True)) for each in stack]
        return self._frames[origin]

    def reserve(self, change: Segment) -> None:
        """The pages of an expandable segment join those beside them, and leave from anywhere."""
        gives = change.nbytes > 0
        action = ("map", "unmap") if change.expandable else ("alloc", "free")
        self._note(f"segment_{action[not gives]}", change.address, abs(change.nbytes), change, [])
        index = self._index(change.address)
        if gives:
            self._segments.insert(index + 1, change)
            return
        old, end = self._segments[index], change.address - change.nbytes
        stop = bisect_left(self._segments, end, key=lambda each: each.address)
        last = self._segments[stop - 1]
        rest = [
            (old.address, change.address - old.address),
            (end, last.address + last.nbytes - end),
        ]
        kept = (Segment(*each, old.stream, old.small, old.expandable) for each in rest if each[1])
        self._segments[index:stop] = kept

    def allocate(self, event: Alloc) -> None:
        self.live[event.buffer] = event
        self._note_block("alloc", event)

    def free(self, event: Free) -> None:
        alloc = self.live.pop(event.buffer)
        self._note_block("free_requested", alloc)
        self._note_block("free_completed", alloc)

    def describe_segments(self) -> list[dict[str, Any]]:
        joined: list[tuple[Segment, int]] = []
        for each in self._segments:
            if joined and each.expandable and joined[-1][1] == each.address:
                joined[-1] = joined[-1][0], each.address + each.nbytes
            else:
                joined.append((each, each.address + each.nbytes))
        blocks = sorted(self.live.values(), key=lambda each: each.block.address)
        starts = [each.block.address for each in blocks]
        return [
            self._segment(
                first, end, blocks[bisect_left(starts, first.address) : bisect_left(starts, end)]
            )
            for first, end in joined
        ]

    def _segment(self, segment: Segment, end: int, allocs: list[Alloc]) -> dict[str, Any]:
        blocks, at = [], segment.address
        for alloc in [*allocs, None]:
            start = alloc.block.address if alloc else end
            if start > at:
                blocks.append(_block(at, start - at, 0, "inactive", []))
            if alloc:
                size, frames = alloc.block.footprint, self.frames(alloc.origin)
                blocks.append(_block(start, size, alloc.nbytes, "active_allocated", frames))
                at = start + size
        used = sum(each.block.footprint for each in allocs)
        return {
            "device": 0,
            "address": segment.address,
            "total_size": end - segment.address,
            "stream": _number(segment),
            "segment_type": "small" if segment.small else "large",
            "segment_pool_id": (0, 0),
            "allocated_size": used,
            "active_size": used,
            "requested_size": sum(each.nbytes for each in allocs),
            "is_expandable": segment.expandable,
            "frames": [],
            "blocks": blocks,
        }

    def _index(self, address: int) -> int:
        return bisect_left(self._segments, address + 1, key=lambda each: each.address) - 1

    def _note_block(self, action: str, alloc: Alloc) -> None:
        address = alloc.block.address
        segment = self._segments[self._index(address)]
        self._note(action, address, alloc.nbytes, segment, self.frames(alloc.origin))

    def _note(self, action: str, address: int, size: int, of: Segment, frames: list[Any]) -> None:
        entry = {"action": action, "addr": address, "size": size, "stream": _number(of)}
        self.events.append(entry | {"frames": frames})


def _block(address: int, size: int, asked: int, state: str, frames: list[Any]) -> dict[str, Any]:
    sizes = {"address": address, "size": size, "requested_size": asked}
    return sizes | {"state": state, "frames": frames}


def _number(segment: Segment) -> int:
    return int(segment.stream.removeprefix("stream"))
