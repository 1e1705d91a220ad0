"""Streams, events, and the order that waiting puts between launches."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TypeAlias

from xpusim.sim.trace import HostWait, Trace

# For each stream, the number of its last launch known to have ended.
Clock: TypeAlias = dict[str, int]


def _merge(into: Clock, other: Clock) -> None:
    for stream, number in other.items():
        if number > into.get(stream, -1):
            into[stream] = number


@dataclass(frozen=True, slots=True)
class Event:
    """A point in a stream: everything submitted to it, or awaited by it, so far."""

    after: tuple[int, ...]
    clock: Clock


@dataclass(slots=True, eq=False)
class Stream:
    """A queue whose launches run in order, and at the same time as those of other streams."""

    name: str
    owner: "Streams"
    after: tuple[int, ...] = ()
    clock: Clock = field(default_factory=dict)

    def record(self) -> Event:
        """An event that completes when the work submitted so far has."""
        return Event(self.after, dict(self.clock))

    def wait(self, other: "Event | Stream") -> None:
        """Hold later launches back until an event, or another stream's work so far, completes."""
        self.after = tuple(dict.fromkeys((*self.after, *other.after)))
        _merge(self.clock, other.clock)

    def advance(self, number: int) -> tuple[int, ...]:
        """Queue a launch, and return the launches that it waits for."""
        after, self.after = self.after, (number,)
        _merge(self.clock, self.owner.host.clock)
        self.clock[self.name] = number
        return after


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

    def host_wait(self, targets: Iterable[Event | Stream], seconds: float) -> None:
        """Block the host until the targets complete. Work it has already seen end is free."""
        known = dict(self.host.clock)
        after: list[int] = []
        for target in targets:
            after += target.after
            _merge(self.host.clock, target.clock)
        if self.host.clock != known:
            self._trace.record(HostWait(tuple(after), seconds))
