"""Streams, events, and the order that waiting puts between launches."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from xpusim.devices.clocks import VectorClock
from xpusim.memory.errors import InvalidArgument
from xpusim.sim.trace import HostWait, Trace


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Event:
    """A point in a stream: everything submitted to it, or awaited by it, so far."""

    owner: "Streams"
    after: tuple[int, ...]
    clock: VectorClock

    def record(self) -> "Event":
        return self


@dataclass(slots=True, eq=False, repr=False)
class Stream:
    """A queue whose launches run in order, and at the same time as those of other streams."""

    name: str
    owner: "Streams"
    index: int
    # Those of its context's streams with work queued since the host last waited for them.
    busy: "set[Stream]"
    # Its own launches enter its clock only when an event needs them to.
    clock: VectorClock = field(default_factory=VectorClock)
    latest: int = -1
    # Launches between two events look alike from outside, and share the first one's number.
    epoch: int = -1
    # The launches that its next one waits for, in order and once each.
    _after: dict[int, None] = field(default_factory=dict)
    _event: Event | None = None
    _recorded: bool = True

    def record(self) -> Event:
        """An event that completes when the work submitted so far has."""
        if self._event is None:
            self.clock = self.clock.advanced(self.index, self.latest)
            self._event = Event(self.owner, tuple(self._after), self.clock)
        self._recorded = True
        return self._event

    def wait(self, other: "Event | Stream") -> None:
        """Hold later launches back until an event, or another stream's work so far, completes."""
        self.owner.require_own(other)
        event = other.record()
        self._after |= dict.fromkeys(event.after)
        self.clock, self._event = self.clock.merged(event.clock), None
        self.busy.add(self)

    def advance(self, number: int) -> tuple[int, ...]:
        """Queue a launch, and return the launches that it waits for."""
        after, self._after = tuple(self._after), {number: None}
        self.latest, self._event = number, None
        self.busy.add(self)
        if self._recorded:
            self.epoch, self._recorded = number, False
        return after

    def __repr__(self) -> str:
        return f"Stream('{self.name}')"


class Streams:
    """The streams of one device, and the host thread that feeds them."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self.host = Stream("host", self, 0, set())
        self.by_name = {"host": self.host}

    def create(self, name: str | None = None, busy: set[Stream] | None = None) -> Stream:
        busy = set() if busy is None else busy
        number = len(self.by_name) - 1
        name = name or f"stream{number}"
        while name in self.by_name:
            name = f"{name}#{number}"
        stream = self.by_name[name] = Stream(name, self, len(self.by_name), busy)
        return stream

    def require_own(self, target: object) -> None:
        if not isinstance(target, Event | Stream) or target.owner is not self:
            raise InvalidArgument(f"Expected a stream or an event of this device, not {target!r}.")

    def host_wait(self, targets: Iterable[Event | Stream], seconds: float) -> None:
        """Block the host until the targets complete. Work it has already seen end is free."""
        host, learns = self.host, False
        after: list[int] = []
        for target in targets:
            self.require_own(target)
            if isinstance(target, Stream):
                if target not in target.busy:
                    continue
                target.busy.remove(target)
            event = target.record()
            after += event.after
            known = host.record().clock
            if (clock := known.merged(event.clock)) is not known:
                host.clock, host._event, learns = clock, None, True
        if learns:
            self._trace.record(HostWait(tuple(after), seconds))
