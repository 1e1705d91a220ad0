"""Streams, events, and the order that waiting puts between launches."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TypeAlias

from xpusim.memory.errors import InvalidArgument
from xpusim.sim.trace import HostWait, Trace

# For each stream, the number of its last launch known to have ended.
Clock: TypeAlias = dict[str, int]


def _merge(into: Clock, other: Clock) -> None:
    for stream, number in other.items():
        if number > into.get(stream, -1):
            into[stream] = number


@dataclass(frozen=True, slots=True, repr=False)
class Event:
    """A point in a stream: everything submitted to it, or awaited by it, so far."""

    owner: "Streams"
    after: tuple[int, ...]
    clock: Clock

    def record(self) -> "Event":
        return self


@dataclass(slots=True, eq=False, repr=False)
class Stream:
    """A queue whose launches run in order, and at the same time as those of other streams."""

    name: str
    owner: "Streams"
    after: tuple[int, ...] = ()
    clock: Clock = field(default_factory=dict)
    # Launches between two events look alike from outside, and share the first one's number.
    epoch: int = -1
    _recorded: bool = True

    def record(self) -> Event:
        """An event that completes when the work submitted so far has."""
        self._recorded = True
        return Event(self.owner, self.after, dict(self.clock))

    def wait(self, other: "Event | Stream") -> None:
        """Hold later launches back until an event, or another stream's work so far, completes."""
        self.owner.require_own(other)
        event = other.record()
        self.after = tuple(dict.fromkeys((*self.after, *event.after)))
        _merge(self.clock, event.clock)

    def advance(self, number: int) -> tuple[int, ...]:
        """Queue a launch, and return the launches that it waits for."""
        after, self.after = self.after, (number,)
        self.clock[self.name] = number
        if self._recorded:
            self.epoch, self._recorded = number, False
        return after

    def __repr__(self) -> str:
        return f"Stream('{self.name}')"


class Streams:
    """The streams of one device, and the host thread that feeds them."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self.host = Stream("host", self)
        self.by_name = {"host": self.host}

    def create(self, name: str | None = None) -> Stream:
        number = len(self.by_name) - 1
        name = name or f"stream{number}"
        while name in self.by_name:
            name = f"{name}#{number}"
        stream = self.by_name[name] = Stream(name, self)
        return stream

    def require_own(self, target: object) -> None:
        if not isinstance(target, Event | Stream) or target.owner is not self:
            raise InvalidArgument(f"Expected a stream or an event of this device, not {target!r}.")

    def host_wait(self, targets: Iterable[Event | Stream], seconds: float) -> None:
        """Block the host until the targets complete. Work it has already seen end is free."""
        known = dict(self.host.clock)
        after: list[int] = []
        for target in targets:
            self.require_own(target)
            event = target.record()
            after += event.after
            _merge(self.host.clock, event.clock)
        if self.host.clock != known:
            self._trace.record(HostWait(tuple(after), seconds))
