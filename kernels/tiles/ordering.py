"""The order that atomics put between programs, which otherwise run in any order or all at once."""

from collections.abc import Hashable
from heapq import heappop, heappush
from typing import NamedTuple


class SyncPoint(NamedTuple):
    """An atomic on a flag, or with no flag a branch. It comes after its `causes`, by number."""

    program: int
    flag: Hashable
    causes: tuple[int, ...]


class Ordering:
    """An atomic on one element publishes all that its program has done before.

    A later one on that element acquires it, but only once its program branches on data: until then
    nothing has made it wait. The time of an access is the number of events before it. Their graph
    is searched on demand, since vector clocks would grow with the square of a chain of programs.
    """

    def __init__(self) -> None:
        self.events: list[SyncPoint] = []
        # The latest atomic: on each flag, of each program, and of each program on each flag.
        self._on_flag: dict[Hashable, int] = {}
        self._of_program: dict[int, int] = {}
        self._of_both: dict[tuple[int, Hashable], int] = {}
        self._program = -1

    def _enter(self, program: int) -> None:
        if program != self._program:
            self._program = program
            self._pending: set[int] = set()
            self._acquired: tuple[int, ...] = ()
            # The search so far: each program's latest event found, and a heap of those to visit.
            self._reached: dict[int, int] = {}
            self._frontier: list[int] = []
            self._seen: set[int] = set()

    def exchange(self, program: int, flag: Hashable) -> None:
        self._enter(program)
        previous = (self._on_flag[flag],) if flag in self._on_flag else ()
        self._pending.update(previous)
        number = len(self.events)
        self._on_flag[flag] = self._of_program[program] = self._of_both[program, flag] = number
        self.events.append(SyncPoint(program, flag, previous + self._acquired))

    def branch(self, program: int) -> None:
        if program == self._program and self._pending:
            self.events.append(SyncPoint(program, None, (*self._pending, *self._acquired)))
            self._acquired, self._pending = (len(self.events) - 1,), set()
            heappush(self._frontier, -self._acquired[0])

    def has_acquired(self, program: int) -> bool:
        return program == self._program and bool(self._acquired)

    def is_published(self, program: int, time: int) -> bool:
        return self._of_program.get(program, -1) >= time

    def precedes(self, program: int, time: int, later: int) -> bool:
        """Whether an access is sure to have happened for the program that is running."""
        if program == later:
            return True
        if later != self._program or not self.is_published(program, time):
            return False
        reached, frontier = self._reached, self._frontier
        while reached.get(program, -1) < time and frontier and -frontier[0] >= time:
            number = -heappop(frontier)
            owner, flag, causes = self.events[number]
            reached[owner] = max(reached.get(owner, -1), number)
            if owner > program:  # a short cut past the flag's other users
                on_flag = self._of_both.get((program, flag), -1)
                reached[program] = max(reached.get(program, -1), on_flag)
            for cause in set(causes) - self._seen:
                self._seen.add(cause)
                heappush(frontier, -cause)
        return reached.get(program, -1) >= time
