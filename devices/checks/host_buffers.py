"""Host memory that dies while a queued copy still needs it."""

from typing import NamedTuple

from xpusim.devices.checks.collector import Checks
from xpusim.devices.request import Request
from xpusim.devices.streams import Stream
from xpusim.memory.allocation import Allocation
from xpusim.memory.findings import Kind, LaunchClue, Party
from xpusim.memory.origins import Site, program_has_returned
from xpusim.sim.work import Transfer


class _QueuedCopy(NamedTuple):
    number: int
    name: str
    site: Site | None
    writes: bool


class HostBuffers:
    """The host buffers that queued copies use. Unlike a card's, they are freed without a wait."""

    def __init__(self, checks: Checks) -> None:
        self._checks = checks
        # Each stream's last copy to or from a buffer.
        self._copies: dict[Allocation, dict[Stream, _QueuedCopy]] = {}

    def record(self, request: Request, stream: Stream) -> None:
        queued = isinstance(request.work, Transfer) and stream is not stream.owner.host
        if queued and self._checks.wants(Kind.MISSING_WAIT):
            for access in request.accesses:
                if access.extent and access.region.buffer.ref.owner.spec.kind == "cpu":
                    copy = _QueuedCopy(stream.latest, request.name, request.site, access.writes)
                    self._copies.setdefault(access.allocation, {})[stream] = copy

    def freed(self, allocation: Allocation) -> None:
        if needed := self._needed(allocation, "is freed"):
            self._checks.report(Kind.MISSING_WAIT, needed[0], allocation, others=needed[1:])

    def lapsed(self, allocation: Allocation, how: str) -> None:
        """It ended where nothing may be raised, so the next launch or wait reports it."""
        needed = self._needed(allocation, how)
        if needed and not program_has_returned():
            key = object()
            self._checks.suspect(key, Kind.MISSING_WAIT, needed[0], allocation, needed[1:])
            self._checks.abandon(key)

    def _needed(self, allocation: Allocation, how: str) -> tuple[str, Party] | None:
        for stream, copy in self._copies.pop(allocation, {}).items():
            if copy.number > stream.owner.host.clock[stream.index]:
                message = (
                    f"The host's '{allocation.name}' {how} while {copy.name} on {stream.name}"
                    f"{f' ({copy.site})' if copy.site else ''} may still be "
                    f"{'writing' if copy.writes else 'reading'} it."
                )
                clue = LaunchClue(copy.name, stream.name, copy.number)
                return message, Party(
                    "races with", f"{copy.name} on {stream.name}", copy.site, clue
                )
        return None
