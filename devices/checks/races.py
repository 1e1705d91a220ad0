"""Races between streams, and between a stream and the host, found by happens-before."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np

from xpusim.devices.checks.collector import Checks
from xpusim.devices.request import Access, Request
from xpusim.devices.streams import Stream
from xpusim.memory.allocation import Allocation
from xpusim.memory.findings import Kind, LaunchClue, Party, release_party
from xpusim.memory.ranges import Extent, Hit
from xpusim.memory.shadow import NO_STREAM, StreamHistory, Touch, Touches
from xpusim.memory.space import AddressSpace

# With more streams than this at one buffer, NumPy sifts them faster than a loop does.
_FEW_STREAMS = 8
# An access is reported once for each kind, so only its first few rivals need be looked at.
_MAX_RIVALS = 16


class Races:
    """The race detector. Only a stream's last read and last write of a byte can race.

    The global allocator never hands out memory that is still in use, so a tensor's history ends
    with it. An arena gives no such promise: its history outlives each allocation.
    """

    def __init__(self, checks: Checks) -> None:
        self._checks = checks
        self._arenas: dict[AddressSpace, StreamHistory] = defaultdict(StreamHistory)

    def check(self, request: Request, stream: Stream) -> None:
        for access in request.accesses:
            if not (access.extent and access.extent.exact):
                continue
            history, extent, scratch = self._locate(access.allocation, access.extent)
            if history.stream in (stream.index, NO_STREAM):
                continue
            conflicts: dict[Kind, tuple[str, list[Party]]] = {}
            for wrote in (True, False) if access.writes else (True,):
                touches = history.touches(wrote)
                for touch, hit in islice(_unordered(touches, extent, stream), _MAX_RIVALS):
                    if stream is stream.owner.host:
                        kind = Kind.MISSING_WAIT
                    elif touch.scratch is not scratch:
                        kind = Kind.SCRATCH_RACE
                    elif wrote and access.writes:
                        kind = Kind.WRITE_WRITE_RACE
                    else:
                        kind = Kind.READ_WRITE_RACE
                    if kind not in conflicts:
                        byte = hit.first - extent.start + access.extent.start
                        message = _describe(request, access, stream, byte, touch, wrote)
                        conflicts[kind] = message, _parties(access, stream, touch, wrote)
            for kind, (message, others) in conflicts.items():
                self._checks.report(kind, message, access.allocation, others=others)

    def record(self, request: Request, stream: Stream) -> None:
        host = stream.owner.host
        if stream is host:
            return  # the host blocks, so all later work is ordered after it
        ended = host.clock[stream.index]
        plain = Touch(stream.epoch, stream.name, request.name, request.origin.site, None)
        for access in request.accesses:
            if access.extent and access.extent.exact:
                history, extent, scratch = self._locate(access.allocation, access.extent)
                touch = plain if scratch is None else Touch(*plain[:-1], scratch)
                history.add(stream.index, access.writes, extent, touch, ended)

    def _locate(
        self, allocation: Allocation, extent: Extent
    ) -> tuple[StreamHistory, Extent, Allocation | None]:
        if lender := allocation.lender:
            offset = allocation.address - lender.address
            return lender.shadow.history, extent.shifted(offset), allocation
        if allocation.kind == "scratch" and (space := allocation.space) is not space.root:
            return self._arenas[space], extent.shifted(allocation.address - space.base), allocation
        return allocation.shadow.history, extent, None


def _unordered(touches: Touches, extent: Extent, stream: Stream) -> Iterator[tuple[Touch, Hit]]:
    """Other streams' touches of an extent that neither this one nor the host has waited for."""
    host, table = stream.owner.host, touches.table
    rows: Iterable[int] = range(len(touches.maps))
    if len(touches.maps) > _FEW_STREAMS:
        rows = _suspect_rows(touches, extent, stream)
    for row in rows:
        other, latest = table[4 * row], table[4 * row + 1]
        if other != stream.index and latest > (
            known := max(stream.clock[other], host.clock[other])
        ):
            for touch, hit in touches.maps[row].query(extent).items():
                if touch and touch.epoch > known:
                    yield touch, hit


def _suspect_rows(touches: Touches, extent: Extent, stream: Stream) -> Iterable[int]:
    others, latest, starts, ends = np.frombuffer(touches.table, np.int64).reshape(-1, 4).T
    (rows,) = ((starts < extent.end) & (ends > extent.start)).nonzero()
    for waiter in (stream, stream.owner.host):
        if len(rows) > _FEW_STREAMS:
            known = waiter.clock.numbers(len(stream.owner.by_name))
            rows = rows[latest[rows] > known[others[rows]]]
    return rows


def _describe(
    request: Request,
    access: Access,
    stream: Stream,
    byte: int,
    touch: Touch,
    wrote: bool,
) -> str:
    actor = "The host" if stream is stream.owner.host else f"{request.name} on {stream.name}"
    earlier = f"{touch.launch} on {touch.stream}" + (f" ({touch.site})" if touch.site else "")
    what = "it"
    if isinstance(touch.scratch, Allocation) and touch.scratch is not access.allocation:
        what = f"the earlier '{touch.scratch.name}' at the same addresses"
    return (
        f"{actor} {access.verb} '{access.allocation.name}' from element {access.element(byte)} "
        f"while {earlier} may still be {'writing' if wrote else 'reading'} {what}."
    )


def _parties(access: Access, stream: Stream, touch: Touch, wrote: bool) -> list[Party]:
    """The earlier launch, and the release that let its scratch be handed out again."""
    held = touch.scratch if isinstance(touch.scratch, Allocation) else access.allocation
    latest = stream.owner.by_name[touch.stream].latest
    clue = LaunchClue(touch.launch, touch.stream, latest, held.number, touch.site)
    what = f"{touch.launch} on {touch.stream} {'writes' if wrote else 'reads'} '{held.name}'"
    parties = [Party("races with", what, touch.site, clue)]
    if held is not access.allocation and held.released_at:
        parties.append(release_party(held.name, held.released_at, held.ended_by))
    return parties
