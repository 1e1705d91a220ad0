"""Running one function for each card, as threads that take turns in a fixed order."""

import ctypes
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextvars import copy_context
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, TypeVar

from xpusim.devices.clocks import VectorClock
from xpusim.devices.collectives.communicator import Communicator, communicators
from xpusim.devices.collectives.exchange import Batch, Exchange
from xpusim.devices.context import Context
from xpusim.memory.errors import PreconditionNotMet
from xpusim.memory.findings import FindingError, Kind
from xpusim.sim.trace import ThreadWait

T = TypeVar("T")
# After Ctrl-C, how long the running rank gets to come back from a call that cannot be interrupted.
_GRACE_SECONDS = 2.0


def on_each_card(
    cards: Sequence[Context], function: Callable[[Communicator], T], library: str = "auto"
) -> list[T]:
    """Call a function with each card's communicator, on a host thread each, and give the results.

    One runs at a time, until it waits for the others in a collective, so a run is repeatable.
    """
    return _Threads(communicators(cards, library), function).run()


class _Abandoned(BaseException):
    """It unwinds a rank's thread, once another has failed."""


@dataclass(eq=False)
class _Rank:
    """A thread, and what it knows and allows, which the system holds only during its turn."""

    communicator: Communicator
    number: int
    clock: VectorClock
    allowed: frozenset[Kind]
    turn: threading.Semaphore = field(default_factory=lambda: threading.Semaphore(0))
    awaited: Batch | None = None
    result: Any = None
    has_ended: bool = False
    thread: threading.Thread | None = None


class _Threads:
    def __init__(self, members: list[Communicator], function: Callable[..., Any]) -> None:
        self._system = system = members[0].ctx.device.system
        self._exchange, self._function = Exchange.of(system), function
        if self._exchange.block:
            raise PreconditionNotMet("on_each_card is already running; use a subgroup inside it.")
        self._caller = _Rank(members[0], system.log.thread, *self._state())
        self._ranks = [_Rank(each, system.log.new_thread(), *self._state()) for each in members]
        self._running = self._caller
        self._error: BaseException | None = None

    def run(self) -> list[Any]:
        log, numbers = self._system.log, tuple(rank.number for rank in self._ranks)
        self._exchange.block = self._block
        try:
            for rank in self._ranks:
                log.switch_thread(rank.number)
                log.record(ThreadWait((self._caller.number,)))
                own = threading.Thread(
                    target=copy_context().run, args=(self._main, rank), daemon=True
                )
                own.start()
                rank.thread = own
            self._take_turns()
        except BaseException as error:
            self._error = self._error or error
        try:
            self._end_threads()
        finally:
            self._exchange.block = None
        self._caller.clock = reduce(VectorClock.merged, (rank.clock for rank in self._ranks))
        self._resume(self._caller)
        log.record(ThreadWait(numbers))
        if self._error:
            self._exchange.forget()
            raise self._error
        return [rank.result for rank in self._ranks]

    def _end_threads(self) -> None:
        """Those that have not returned are unwound, one at a time."""
        running = self._running
        if running.thread and not running.has_ended:  # Ctrl-C, which only the main thread gets
            ident = ctypes.c_ulong(running.thread.ident or 0)
            ctypes.pythonapi.PyThreadState_SetAsyncExc(ident, ctypes.py_object(_Abandoned))
        for rank in sorted(self._ranks, key=lambda each: each is not running):
            if rank.thread:
                if rank is not running and not rank.has_ended:
                    self._exchange.forget()
                    self._resume(rank)
                rank.turn.release()
                rank.thread.join(_GRACE_SECONDS if rank is running else None)

    def _take_turns(self) -> None:
        left, idle = deque(self._ranks), 0
        while left and not self._error:
            if idle == len(left):
                waits = [rank.awaited for rank in left if rank.awaited]
                ended = (r.communicator.ctx.device.rank for r in self._ranks if r.has_ended)
                self._exchange.deadlock(
                    waits, dict.fromkeys(ended, "already returned"), "not among the threads"
                )
            rank = left.popleft()
            idle = idle + 1 if rank.awaited and rank.awaited.unmatched else 0
            if not idle:
                self._give_turn(rank)
            left.extend([] if rank.has_ended else [rank])

    def _give_turn(self, rank: _Rank) -> None:
        self._resume(rank)
        rank.turn.release()
        self._caller.turn.acquire()
        rank.clock, rank.allowed = self._state()
        self._resume(self._caller)

    def _main(self, rank: _Rank) -> None:
        try:
            self._await_turn(rank)
            rank.result = self._function(rank.communicator)
        except _Abandoned:
            pass
        except BaseException as error:
            if not isinstance(error, FindingError):  # it may be about another rank's call
                error.add_note(f"Raised on rank {rank.communicator.ctx.device.rank}.")
            self._error = self._error or error
        finally:
            rank.has_ended = True
            self._caller.turn.release()

    def _block(self, batch: Batch) -> None:
        if self._error:  # a call in a `finally`, as its thread unwinds
            raise _Abandoned
        rank = self._running
        rank.awaited = batch
        self._caller.turn.release()
        self._await_turn(rank)
        rank.awaited = None

    def _await_turn(self, rank: _Rank) -> None:
        rank.turn.acquire()
        if self._error:
            raise _Abandoned

    def _state(self) -> tuple[VectorClock, frozenset[Kind]]:
        return self._system.streams.host.clock, self._system.checks.allowed

    def _resume(self, rank: _Rank) -> None:
        self._running, self._system.checks.allowed = rank, rank.allowed
        self._system.streams.host.know_only(rank.clock)
        self._system.log.switch_thread(rank.number)
