"""Which programs have touched each element of a buffer, to find those that race."""

from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np

from xpusim.kernels.tiles.lanes import ThreadMap
from xpusim.kernels.tiles.memories import ElementAccess
from xpusim.kernels.tiles.patterns import ActiveElements, distinct_values
from xpusim.kernels.tiles.running import LaunchState, Line
from xpusim.numerics.arrays import Array

# The elements and their start; the program, its time in the ordering, and its line; its epoch,
# and which warps took part, if that is known.
Visit: TypeAlias = tuple[ActiveElements, int, int, int, Line, int, ThreadMap | None]
_FIELDS, _EPOCH = 7, 5
# A program's warps are checked against this many of its latest accesses, so that time stays linear.
_LATEST_VISITS = 256


class History:
    """The accesses of one mode. They are only listed until another falls among their addresses.

    Then each element is marked with a chain of the visits that a later program might race with.
    """

    def __init__(self, size: int) -> None:
        # The visits' fields, end to end: a tuple for each would keep the garbage collector busy.
        self._log: list[Any] = []
        self._size = size
        self._low, self._high = size, 0
        # The latest program to visit, and the range of addresses and the log's length before it.
        self._program, self._before = -1, (size, 0, 0)
        self._marks: Array | None = None
        self._marked = 0
        # By mark: a visit, and the mark of the rest of its chain. Mark 0 is the empty chain.
        self._links: dict[int, tuple[Visit, int]] = {}

    def add(
        self, running: LaunchState, touch: ElementAccess, site: Line, threads: ThreadMap | None
    ) -> None:
        program, chosen, start = running.number, touch.chosen, touch.start
        if program != self._program:
            self._program, self._before = program, (self._low, self._high, len(self._log))
        self._log += (
            chosen,
            start,
            program,
            len(running.ordering.events),
            site,
            running.epoch,
            threads,
        )
        if start < self._low:
            self._low = start
        if start + chosen.span > self._high:
            self._high = start + chosen.span
        # Only now is it known which visits this one comes after, and so can stand for.
        if self._marks is not None and running.ordering.has_acquired(program):
            self._mark_up_to(running, len(self._log))

    def places(self) -> Iterator[tuple[ActiveElements, int]]:
        return zip(self._log[::_FIELDS], self._log[1::_FIELDS], strict=True)

    def may_meet(self, touch: ElementAccess) -> bool:
        return touch.start < self._high and touch.start + touch.chosen.span > self._low

    def unsynchronised(self, epoch: int, low: int, high: int) -> list[Visit]:
        """The visits since the last barrier that fall among these addresses, latest first."""
        log, found = self._log, list[Any]()
        for at in range(len(log) - _FIELDS, -1, -_FIELDS)[:_LATEST_VISITS]:
            if log[at + _EPOCH] != epoch:
                break
            if low - log[at].span < log[at + 1] < high:
                found.append(tuple(log[at : at + _FIELDS]))
        return found

    def race(self, running: LaunchState, touch: ElementAccess) -> tuple[Array, Visit] | None:
        """The lanes that meet another program's visit in no order, and the first one's visit."""
        if running.number == self._program:
            low, high, length = self._before
        else:
            low, high, length = self._low, self._high, len(self._log)
        if touch.start >= high or touch.start + touch.chosen.span <= low:
            return None
        marks = self._mark_up_to(running, length)[touch.start :][touch.chosen.index]
        if not np.count_nonzero(marks):
            return None
        heads = {mark: self._unordered(running, mark) for mark in _distinct(marks)}
        if not any(heads.values()):
            return None
        racing = np.isin(marks, [mark for mark, head in heads.items() if head])
        return racing, self._links[heads[int(marks[racing][0])]][0]

    def _unordered(self, running: LaunchState, mark: int) -> int:
        """The chain, from its first visit that may not have happened yet."""
        while mark:
            (_, _, program, time, *_), rest = self._links[mark]
            if not running.ordering.precedes(program, time, running.number):
                break
            mark = rest
        return mark

    def _mark_up_to(self, running: LaunchState, length: int) -> Array:
        if self._marks is None:
            self._marks = np.zeros(self._size, np.int32)
        for number in range(self._marked, length, _FIELDS):
            visit: Any = tuple(self._log[number : number + _FIELDS])
            chosen, start, program, time = visit[:4]
            marks, is_own = self._marks[start:], program == running.number
            if not (is_own or running.ordering.is_published(program, time)):
                marks[chosen.index] = self._link(visit, 0)  # it races with all that the rest would
                continue
            old = marks[chosen.index]
            is_now = is_own and number == len(self._log) - _FIELDS
            new = {
                mark: self._link(visit, self._unordered(running, mark) if is_now else mark)
                for mark in _distinct(old)
            }
            marks[chosen.index] = np.array([*new.values()])[
                np.searchsorted([*new], old) if len(new) > 1 else 0
            ]
        self._marked = max(self._marked, length)
        return self._marks

    def _link(self, visit: Visit, rest: int) -> int:
        self._links[len(self._links) + 1] = visit, rest
        return len(self._links)


def _distinct(marks: Array) -> list[int]:
    """In order. A tile's are usually all alike."""
    first = int(marks[0])
    return [first] if (marks == first).all() else distinct_values(marks).tolist()
