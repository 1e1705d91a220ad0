"""Running one function for each card, as threads that take turns in a fixed order."""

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
from xpusim.memory.findings import Kind
from xpusim.sim.trace import ThreadWait

T = TypeVar("T")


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
        threads = []
        self._exchange.block = self._block
        try:
            for rank in self._ranks:
                log.switch_thread(rank.number)
                log.record(ThreadWait((self._caller.number,)))
                own = threading.Thread(
                    target=copy_context().run, args=(self._main, rank), daemon=True
                )
                threads.append(own)
                own.start()
            self._take_turns()
        except BaseException as error:
            self._error = self._error or error
        finally:
            self._exchange.block = None
        if self._running is self._caller:  # or else Ctrl-C has come during a rank's turn
            for rank, thread in zip(self._ranks, threads, strict=False):
                if not rank.has_ended:
                    self._give_turn(rank)
                thread.join()
        self._caller.clock = reduce(VectorClock.merged, (rank.clock for rank in self._ranks))
        self._resume(self._caller)
        log.record(ThreadWait(numbers))
        if self._error:
            self._exchange.forget()
            raise self._error
        return [rank.result for rank in self._ranks]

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
            self._error = self._error or error
        finally:
            rank.has_ended = True
            self._caller.turn.release()

    def _block(self, batch: Batch) -> None:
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
