"""The order that atomics put between programs, which otherwise run in any order or all at once."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple

# For each flag, how many of the atomics on it are known to have happened.
_Known = dict[Hashable, int]


class Stamp(NamedTuple):
    """An access: by which program, after how many of its atomics, and at which line."""

    program: int
    epoch: int
    file: str
    line: int


class Ordering:
    """An atomic on one element publishes all that its program has done before.

    A later one on that element acquires it, but only once its program branches on data: until then
    nothing has made it wait. Stamps are numbered from 1, and a program's follow one another.
    """

    def __init__(self) -> None:
        self.stamps = [Stamp(-1, 0, "", 0)]
        self._published: dict[Hashable, _Known] = {}
        self._releases: dict[int, list[tuple[int, Hashable, int]]] = defaultdict(list)

    def begin(self, program: int) -> None:
        self._program, self._epoch = program, 0
        self._own: dict[tuple[str, int], int] = {}
        self._known: _Known = {}
        self._pending: _Known = {}
        self.first = len(self.stamps)

    def stamp(self, site: tuple[str, int]) -> int:
        if (number := self._own.get(site)) is None:
            number = self._own[site] = len(self.stamps)
            self.stamps.append(Stamp(self._program, self._epoch, *site))
        return number

    def exchange(self, flag: Hashable) -> None:
        published = self._published.setdefault(flag, {})
        _merge(self._pending, published)
        _merge(published, self._known)
        published[flag] = published.get(flag, 0) + 1
        self._releases[self._program].append((self._epoch, flag, published[flag]))
        self._epoch, self._own = self._epoch + 1, {}

    def branch(self) -> None:
        if self._pending:
            _merge(self._known, self._pending)
            self._pending = {}

    @property
    def has_acquired(self) -> bool:
        return bool(self._known)

    def precedes(self, number: int) -> bool:
        """Whether another program's access is sure to have happened by now."""
        stamp = self.stamps[number]
        releases = self._releases.get(stamp.program, [])
        later = releases[bisect_left(releases, stamp.epoch, key=lambda release: release[0]) :]
        return any(self._known.get(flag, 0) >= count for _, flag, count in later)


def _merge(into: _Known, other: _Known) -> None:
    for flag, count in other.items():
        if count > into.get(flag, 0):
            into[flag] = count
