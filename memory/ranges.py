"""Sets of bytes as ranges, and maps from ranges to values."""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Hashable, Sequence
from math import prod
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from xpusim.numerics.arrays import Array

V = TypeVar("V", bound=Hashable)

# A strided access with more separate runs than this is tracked by its span alone.
MAX_RUNS = 2**22


class Extent(NamedTuple):
    """The bytes from `start` to `end`; with `runs`, only those sorted (starts, ends) of them."""

    start: int
    end: int
    runs: tuple[Array, Array] | None = None
    exact: bool = True

    @classmethod
    def strided(
        cls, start: int, run: int, repeats: Sequence[tuple[int, int]], max_runs: int = MAX_RUNS
    ) -> "Extent":
        """`run` bytes, repeated along each (count, stride) axis."""
        end = start + run + sum((count - 1) * stride for count, stride in repeats)
        if not repeats:
            return cls(start, end)
        if prod(count for count, _ in repeats) > max_runs or max(-start, end) >= 2**62:
            return cls(start, end, exact=False)
        starts = np.array([start])
        for count, stride in repeats:
            starts = np.add.outer(np.arange(count) * stride, starts).ravel()
        starts.sort(kind="stable")
        apart = np.flatnonzero(np.diff(starts) > run)
        return cls(start, end, (starts[np.r_[0, apart + 1]], starts[np.r_[apart, -1]] + run))

    @classmethod
    def union(cls, starts: Array, ends: Array) -> "Extent":
        """Ranges in any order, which may overlap."""
        order = np.argsort(starts, kind="stable")
        starts, reach = starts[order], np.maximum.accumulate(ends[order])
        apart = np.flatnonzero(starts[1:] > reach[:-1])
        runs = (starts[np.r_[0, apart + 1]], reach[np.r_[apart, -1]]) if len(apart) else None
        return cls(int(starts[0]), int(reach[-1]), runs)

    @property
    def nbytes(self) -> int:
        return int((self.runs[1] - self.runs[0]).sum()) if self.runs else self.end - self.start

    def within(self, low: int, high: int) -> "Extent | None":
        """The part from `low` to `high`, if there is any."""
        start, end = max(self.start, low), min(self.end, high)
        if start >= end:
            return None
        if (start, end) == (self.start, self.end):
            return self
        if self.runs is None:
            return Extent(start, end, None, self.exact)
        starts, ends = (np.clip(edges, start, end) for edges in self.runs)
        starts, ends = starts[starts < ends], ends[starts < ends]
        return Extent(int(starts[0]), int(ends[-1]), (starts, ends)) if len(starts) else None

    def shifted(self, offset: int) -> "Extent":
        runs = self.runs and (self.runs[0] + offset, self.runs[1] + offset)
        return Extent(self.start + offset, self.end + offset, runs, self.exact)


class Hit(NamedTuple):
    """Where one value first lies in an extent, and how many of the extent's bytes have it."""

    first: int
    nbytes: int


class RangeMap(Generic[V]):
    """A value, or None, for every byte from 0 up. Its size follows its changes of value.

    Most maps only ever hold one range. Until that changes, `sole` is its start, end and value, or
    empty, and there are no arrays; afterwards it is None.
    """

    __slots__ = ("_bounds", "_tag_of", "_tags", "_values", "sole")

    def __init__(self) -> None:
        self.sole: tuple[int, int, V] | tuple[()] | None = ()

    def _expand(self) -> None:
        sole, self.sole = self.sole, None
        if sole is None:
            return
        # Bytes from _bounds[i] up to the next bound have the value _values[_tags[i]].
        self._bounds = array("q", [0])
        self._tags = array("q", [0])
        self._values: list[V | None] = [None]
        self._tag_of: dict[V, int] = {}
        if sole:
            self.assign(Extent(sole[0], sole[1]), sole[2])

    def __len__(self) -> int:
        self._expand()
        return len(self._bounds)

    def assign(self, extent: Extent, value: V) -> None:
        if (sole := self.sole) is not None:
            start, end, runs, _ = extent
            if runs is None and (not sole or (start <= sole[0] and sole[1] <= end)):
                self.sole = start, end, value
                return
            if sole and sole[0] <= start and end <= sole[1] and value == sole[2]:
                return
            self._expand()
        tag = self._tag_of.setdefault(value, len(self._values))
        if tag == len(self._values):
            self._values.append(value)
        low = bisect_left(self._bounds, extent.start)
        high = bisect_right(self._bounds, extent.end)
        before, after = self._tags[low - 1] if low else -1, self._tags[high - 1]
        bounds, tags = array("q"), array("q")
        if extent.runs is None:
            for bound, old, new in ((extent.start, before, tag), (extent.end, tag, after)):
                if old != new:
                    bounds.append(bound)
                    tags.append(new)
        else:
            points, current, inside = self._overlay(extent)
            current[inside] = tag
            changes = np.diff(current, prepend=before) != 0
            bounds.frombytes(points[changes].tobytes())
            tags.frombytes(current[changes].tobytes())
        self._bounds[low:high], self._tags[low:high] = bounds, tags

    def gaps(self, end: int) -> list[tuple[int, int]]:
        """The ranges below `end` that have no value."""
        self._expand()
        ranges = zip(self._bounds, [*self._bounds[1:], end], self._tags, strict=True)
        return [(low, high) for low, high, tag in ranges if not tag and low < end]

    def relabel(self, change: Callable[[V], V]) -> None:
        """Replace every value."""
        if (sole := self.sole) is not None:
            self.sole = sole and (sole[0], sole[1], change(sole[2]))
            return
        values = [None if value is None else change(value) for value in self._values]
        self._values = values
        self._tag_of = {value: tag for tag, value in enumerate(values) if value is not None}

    def query(self, extent: Extent) -> dict[V | None, Hit]:
        """Each value found in the extent."""
        if (sole := self.sole) is not None:
            if not sole or (sole[0] <= extent.start and extent.end <= sole[1]):
                return {sole[2] if sole else None: Hit(extent.start, extent.nbytes)}
            self._expand()
        low = bisect_right(self._bounds, extent.start) - 1
        if low + 1 == len(self._bounds) or self._bounds[low + 1] >= extent.end:
            return {self._values[self._tags[low]]: Hit(extent.start, extent.nbytes)}
        points, current, inside = self._overlay(extent)
        lengths, points = np.diff(points)[inside[:-1]], points[inside]
        tags, firsts, which = np.unique(current[inside], return_index=True, return_inverse=True)
        totals = np.bincount(which, lengths)
        return {
            self._values[tags[i]]: Hit(int(points[firsts[i]]), int(totals[i]))
            for i in np.argsort(firsts)
        }

    def _overlay(self, extent: Extent) -> tuple[Array, Array, Array]:
        """Every bound of the map or the extent, the tag from there on, and whether it is inside."""
        starts, ends = extent.runs or (np.array([extent.start]), np.array([extent.end]))
        low = bisect_right(self._bounds, extent.start) - 1
        high = bisect_right(self._bounds, extent.end)
        bounds, tags = np.array(self._bounds[low:high]), np.array(self._tags[low:high])
        points = np.sort(np.concatenate([bounds[1:], starts, ends]), kind="stable")
        points = points[np.diff(points, prepend=-1) != 0]
        inside = points < ends[np.searchsorted(starts, points, "right") - 1]
        return points, tags[np.searchsorted(bounds, points, "right") - 1], inside
