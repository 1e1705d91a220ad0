"""The trace: everything a device was asked to do, in the order it was asked."""

from collections import Counter, deque
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal, TypeAlias

from xpusim.configs import DeviceSpec
from xpusim.memory.allocation import Allocation, Ending
from xpusim.memory.sites import Site
from xpusim.sim.machine import Machine
from xpusim.sim.work import OperandTraffic, Work

# Only `compute` launches take time on the timeline; the others are shown beside it.
Phase: TypeAlias = Literal["compute", "upload", "download", "prepare"]


@dataclass(slots=True, eq=False)
class Launch:
    """One piece of work. It starts once the launches numbered in `after` have ended."""

    number: int
    name: str
    operator: str | None
    stream: str
    phase: Phase
    spec: DeviceSpec
    machine: Machine
    work: Work
    flows: tuple[OperandTraffic, ...]
    addresses: tuple[int, ...]
    after: tuple[int, ...]
    blocks_host: bool
    site: Site | None
    layer: str | None = None
    # Whether its operator's kernel is xpusim's, and not a user's under the same name.
    built_in: bool = False


@dataclass(slots=True)
class HostWait:
    """The host waits for the launches numbered in `after`, and `seconds` more to learn of it."""

    after: tuple[int, ...]
    seconds: float


@dataclass(slots=True)
class Call:
    """The host enters an operator, or with `returns` leaves it."""

    operator: str
    returns: bool = False


@dataclass(slots=True)
class Allocated:
    allocation: Allocation


@dataclass(slots=True)
class Released:
    allocation: Allocation


@dataclass(slots=True)
class Spill:
    """Scratch that asked for L3 and was put in global memory."""

    allocation: Allocation
    l3_free_bytes: int
    operator: str | None


@dataclass(slots=True)
class GuardExit:
    """`owner` is the operator, or else the user's line, that a guard's scratch was for."""

    owner: str
    allocations: Collection[Allocation]


@dataclass(slots=True)
class Note:
    """Something the user should know that is not a fault, such as a slower path taken."""

    text: str


TraceEvent: TypeAlias = Launch | HostWait | Call | Allocated | Released | Spill | GuardExit | Note


class Trace:
    """The events of one device and its host."""

    def __init__(self) -> None:
        self.launch_count = 0
        # The node of a model that is being run.
        self.layer: str | None = None
        self.live_bytes: Counter[str] = Counter()
        self.live_at_start: Counter[str] = Counter()
        self._events: list[TraceEvent] = []
        # The collector can drop a tensor in the middle of anything, so its release is queued.
        self._dropped: deque[Allocation] = deque()
        self.drop = self._dropped.append

    @property
    def events(self) -> list[TraceEvent]:
        self.release_dropped()
        return self._events

    def record(self, event: TraceEvent) -> None:
        self.events.append(event)

    def reset(self) -> None:
        self.release_dropped()
        self._events, self.live_at_start = [], Counter(self.live_bytes)

    def allocated(self, allocation: Allocation) -> None:
        self.record(Allocated(allocation))
        self.live_bytes[allocation.level] += allocation.footprint

    def release(self, allocation: Allocation, site: Site | None, ending: Ending = "free") -> None:
        """End an allocation's life and give its addresses back."""
        allocation.end(site, ending)
        self.live_bytes[allocation.level] -= allocation.footprint
        if allocation.nbytes:
            allocation.space.free(allocation.address)
        self._events.append(Released(allocation))

    def release_dropped(self) -> None:
        while self._dropped:
            if (allocation := self._dropped.popleft()).live:
                self.release(allocation, None)
