"""Races between streams, and between a stream and the host, found by happens-before."""

from collections import defaultdict
from typing import TYPE_CHECKING

from xpusim.devices.request import Access, Request
from xpusim.devices.streams import Stream
from xpusim.memory.allocation import Allocation
from xpusim.memory.findings import Kind
from xpusim.memory.ranges import Extent
from xpusim.memory.shadow import StreamHistory, Touch
from xpusim.memory.space import AddressSpace

if TYPE_CHECKING:
    from xpusim.devices.checks.collector import Checks


class Races:
    """A stream runs in order, so only its last read and last write of a byte can race.

    The global allocator never hands out memory that is still in use, so a tensor's history ends
    with it. An arena gives no such promise: its history outlives each allocation.
    """

    def __init__(self, checks: "Checks") -> None:
        self._checks = checks
        self._arenas: dict[AddressSpace, dict[str, StreamHistory]] = defaultdict(dict)

    def check(self, request: Request, stream: Stream) -> None:
        host = stream.owner.host
        for access in request.accesses:
            if not (access.extent and access.extent.exact):
                continue
            histories, extent, scratch = self._locate(access.allocation, access.extent)
            conflicts: dict[Kind, str] = {}
            for name, history in list(histories.items()):
                if history.latest <= host.clock.get(name, -1):
                    del histories[name]  # all that follows is ordered after it
                    continue
                known = max(stream.clock.get(name, -1), host.clock.get(name, -1))
                if history.latest <= known:
                    continue
                for wrote in (True, False) if access.writes else (True,):
                    for touch, hit in (
                        (history.writes if wrote else history.reads).query(extent).items()
                    ):
                        if touch is None or touch.epoch <= known:
                            continue
                        if stream is host:
                            kind = Kind.MISSING_WAIT
                        elif touch.scratch is not scratch:
                            kind = Kind.SCRATCH_RACE
                        else:
                            kind = (
                                Kind.WRITE_WRITE_RACE
                                if wrote and access.writes
                                else Kind.READ_WRITE_RACE
                            )
                        if kind not in conflicts:
                            byte = hit.first - extent.start + access.extent.start
                            conflicts[kind] = _describe(
                                request, access, stream, byte, touch, name, wrote
                            )
            for kind, message in conflicts.items():
                self._checks.report(kind, message, access.allocation)

    def record(self, request: Request, stream: Stream) -> None:
        if stream is stream.owner.host:
            return  # the host blocks, so all later work is ordered after it
        for access in request.accesses:
            if access.extent and access.extent.exact:
                histories, extent, scratch = self._locate(access.allocation, access.extent)
                history = histories.get(stream.name) or histories.setdefault(
                    stream.name, StreamHistory()
                )
                history.latest = stream.epoch
                touch = Touch(stream.epoch, request.name, request.site, scratch)
                (history.writes if access.writes else history.reads).assign(extent, touch)

    def _locate(
        self, allocation: Allocation, extent: Extent
    ) -> tuple[dict[str, StreamHistory], Extent, Allocation | None]:
        space = allocation.space
        if allocation.kind == "scratch" and space is not space.root:
            return self._arenas[space], extent.shifted(allocation.address - space.base), allocation
        return allocation.shadow.history, extent, None


def _describe(
    request: Request,
    access: Access,
    stream: Stream,
    byte: int,
    touch: Touch,
    other: str,
    wrote: bool,
) -> str:
    actor = "The host" if stream is stream.owner.host else f"{request.name} on {stream.name}"
    earlier = f"{touch.launch} on {other}" + (f" ({touch.site})" if touch.site else "")
    what = "it"
    if isinstance(touch.scratch, Allocation) and touch.scratch is not access.allocation:
        what = f"the earlier '{touch.scratch.name}' at the same addresses"
    return (
        f"{actor} {access.verb} '{access.allocation.name}' from element {access.element(byte)} "
        f"while {earlier} may still be {'writing' if wrote else 'reading'} {what}."
    )
