"""Streams, events, and the order that waiting puts between launches."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from xpusim.devices.clocks import VectorClock
from xpusim.devices.log import EventLog
from xpusim.memory.errors import InvalidArgument
from xpusim.sim.trace import HOST_STREAM, HostWait, Wait


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Event:
    """A point in a stream. It completes once the stream's earlier launches and waits have."""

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
    device: int | None
    # Those of its context's streams with work queued since the host last waited for them.
    busy: "set[Stream]"
    # Its own launches enter its clock only when an event needs them to.
    clock: VectorClock = field(default_factory=VectorClock)
    latest: int = -1
    # Launches between two events look alike from outside, and share the first one's number.
    epoch: int = -1
    # The number of its last launch or wait, if it has had one.
    _tail: tuple[int, ...] = ()
    _event: Event | None = None
    _recorded: bool = True

    def record(self) -> Event:
        """An event that completes when the work submitted so far has."""
        if self._event is None:
            self.clock = self.clock.advanced(self.index, self.latest)
            self._event = Event(self.owner, self._tail, self.clock)
        self._recorded = True
        return self._event

    def wait(self, other: "Event | Stream") -> None:
        """Hold later launches back until an event, or another stream's work so far, completes."""
        self.owner.require_own(other)
        event = other.record()
        if event.after:
            self._tail = (self.owner.log.take_number(),)
            self.owner.log.record(Wait(self._tail[0], self.name, event.after))
        self.clock, self._event = self.clock.merged(event.clock), None
        self.busy.add(self)

    def learn(self, clock: VectorClock) -> None:
        """Its later launches come after these others, for a reason that is not a wait."""
        self.know_only(self.clock.merged(clock))

    def know_only(self, clock: VectorClock) -> None:
        self.clock, self._event = clock, None

    def advance(self, number: int) -> None:
        """Queue a launch."""
        self._tail, self.latest, self._event = (number,), number, None
        self.busy.add(self)
        if self._recorded:
            self.epoch, self._recorded = number, False

    def __repr__(self) -> str:
        return f"Stream('{self.name}')"


class Streams:
    """The streams of a system's devices, and the host thread that feeds them."""

    def __init__(self, log: EventLog) -> None:
        self.log = log
        self.host = Stream(HOST_STREAM, self, 0, None, set())
        self.by_name = {HOST_STREAM: self.host}

    def create(
        self, name: str | None = None, busy: set[Stream] | None = None, device: int = 0
    ) -> Stream:
        busy = set() if busy is None else busy
        number = len(self.by_name) - 1
        name = name or f"stream{number}"
        while name in self.by_name:
            name = f"{name}#{number}"
        stream = self.by_name[name] = Stream(name, self, len(self.by_name), device, busy)
        return stream

    def require_own(self, target: object) -> None:
        if not isinstance(target, Event | Stream) or target.owner is not self:
            raise InvalidArgument(
                f"Expected a stream or an event of this device, or of one made beside it, not "
                f"{target!r}."
            )

    def host_wait(
        self, targets: Iterable[Event | Stream], device: int, by_allocator: bool = False
    ) -> None:
        """Block the host until the targets complete. Work it has already seen end is free."""
        host, learns = self.host, False
        after: list[int] = []
        seen: list[int] = []
        for target in targets:
            self.require_own(target)
            if isinstance(target, Stream):
                # Another thread's wait for a stream tells this one nothing.
                is_new = (
                    self.log.thread
                    and target is not host
                    and host.clock[target.index] < target.latest
                )
                if target not in target.busy and not is_new:
                    seen += target._tail
                    continue
                target.busy.discard(target)
            event = target.record()
            after += event.after
            known = host.record().clock
            if (clock := known.merged(event.clock)) is not known:
                host.clock, host._event, learns = clock, None, True
        # These are kept because, placed on another device, the trace may lack an earlier wait.
        if seen or not learns:
            self.log.record(HostWait(device, (*seen, *after * (not learns)), True, by_allocator))
        if learns:
            self.log.record(HostWait(device, tuple(after), False, by_allocator))
