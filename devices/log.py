"""The log that a running program adds its events to, and that a trace is taken from."""

from collections import deque
from collections.abc import Container, Hashable
from itertools import takewhile
from typing import Any, TypeVar

from xpusim.memory.allocation import Allocation, Ending
from xpusim.memory.origins import Site
from xpusim.sim.trace import Alloc, Free, HostThread, NewContext, Task, TraceEvent

T = TypeVar("T", bound=Hashable)


class EventLog:
    """The events of one system since its last reset, and the buffers that are alive.

    While it `holds_drops`, a tensor that loses its last reference stays allocated.
    """

    def __init__(self) -> None:
        # That of the next launch or wait.
        self.next_number = 0
        self.next_buffer = 0
        self.contexts: list[NewContext] = []
        self.live: dict[int, tuple[Alloc, Allocation]] = {}
        self.resident: list[NewContext | Alloc] = []
        self.tasks: dict[Hashable, Task] = {}
        self.holds_drops = False
        # The host thread whose events are being recorded, and how many there have been.
        self.thread, self._threads = 0, 1
        self._events: list[TraceEvent] = []
        self._shared: dict[Any, Any] = {}
        # The collector can drop a tensor in the middle of anything, so its release is queued.
        self._dropped: deque[Allocation] = deque()
        self.drop = self._dropped.append

    @property
    def events(self) -> list[TraceEvent]:
        self.release_dropped()
        return self._events

    def record(self, event: TraceEvent) -> None:
        if self._dropped:
            self.release_dropped()
        self._events.append(event)

    def new_thread(self) -> int:
        self._threads += 1
        return self._threads - 1

    def switch_thread(self, number: int) -> None:
        if number != self.thread:
            self.thread = number
            self.record(HostThread(number))

    def take_number(self) -> int:
        self.next_number += 1
        return self.next_number - 1

    def shared(self, value: T) -> T:
        """The one copy that is kept of equal values, as a long program repeats itself."""
        kept: T = self._shared.setdefault(value, value)
        return kept

    def open_context(self, device: int, l3_bytes: int | None, shares: int | None) -> int:
        self.contexts.append(NewContext(len(self.contexts), device, l3_bytes, shares))
        self.record(self.contexts[-1])
        return len(self.contexts) - 1

    def allocated(self, event: Alloc, allocation: Allocation) -> None:
        self.live[event.buffer], self.next_buffer = (event, allocation), event.buffer + 1
        self._events.append(event)

    def rename(self, allocation: Allocation, name: str) -> None:
        self.live[allocation.number][0].name = allocation.name = name

    def allocations_since(
        self, first: int, besides: Container[Allocation] = ()
    ) -> list[Allocation]:
        """Those that are alive, from the buffer with this number on."""
        newest = takewhile(lambda pair: pair[0].buffer >= first, reversed(self.live.values()))
        return [allocation for _, allocation in newest if allocation not in besides][::-1]

    def present(self) -> list[NewContext | Alloc]:
        """What a trace that starts now finds already there."""
        self.release_dropped()
        return [*self.contexts, *(event for event, _ in self.live.values())]

    def reset(self) -> None:
        self.resident, self._events = (
            self.present(),
            [HostThread(self.thread)] if self.thread else [],
        )
        self.tasks, self._shared = {}, {}

    def release(
        self,
        allocation: Allocation,
        site: Site | None = None,
        ending: Ending = "free",
        stream: str | None = None,
    ) -> bool:
        """End an allocation, and say whether its allocator makes the host wait."""
        allocation.end(site, ending)
        del self.live[allocation.number]
        self._events.append(Free(allocation.number, stream))
        return allocation.allocator.free(allocation.grant, allocation.nbytes, allocation.kind)

    def release_dropped(self) -> None:
        while self._dropped and not self.holds_drops:
            if (allocation := self._dropped.popleft()).live:
                self.release(allocation)
