"""Offsets for items, such that two alive together share no byte."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy

from xpusim.memory.placement.lifetimes import Lifetimes

ATTEMPTS = 4


class Packing:
    """Items at fixed offsets."""

    def __init__(self, lifetimes: Lifetimes) -> None:
        self.lifetimes = lifetimes
        self.offsets: dict[int, int] = {}
        self.height = 0
        # Each cell's used bytes as start, end, start, end..., with touching ranges merged.
        self._used: list[list[int]] = [[] for _ in range(lifetimes.cells)]

    def copy(self, added: Mapping[int, int] | None = None) -> "Packing":
        twin = copy(self)
        twin.offsets, twin._used = self.offsets.copy(), list(map(list.copy, self._used))
        for item, offset in (added or {}).items():
            twin.put(item, offset)
        return twin

    def put(self, item: int, offset: int) -> None:
        end = offset + self.lifetimes.sizes[item]
        self.offsets[item] = offset
        if end > self.height:
            self.height = end
        for cell in self.lifetimes.writes[item]:
            bounds = self._used[cell]
            low, high = bisect_left(bounds, offset), bisect_right(bounds, end)
            bounds[low:high] = (offset, end)[low & 1 : 2 - (high & 1)]

    def fill(self, order: Iterable[int], capacity: int) -> None:
        """Puts each item that has no offset yet at the lowest one free, if it fits there."""
        sizes, reads, used = self.lifetimes.sizes, self.lifetimes.reads, self._used
        for item in order:
            if item in self.offsets:
                continue
            size, offset, tried = sizes[item], 0, -1
            while tried < offset <= capacity - size:
                tried = offset
                for cell in reads[item]:
                    bounds = used[cell]
                    at = bisect_right(bounds, offset)
                    while at < len(bounds) and (at & 1 or bounds[at] < offset + size):
                        offset = bounds[at | 1]
                        at = (at | 1) + 1
            if offset + size <= capacity:
                self.put(item, offset)

    def top_during(self, item: int) -> int:
        """The end of the highest byte in use during that item's life."""
        top = 0
        for cell in self.lifetimes.reads[item]:
            bounds = self._used[cell]
            if bounds and bounds[-1] > top:
                top = bounds[-1]
        return top


def attempts(base: Packing, order: Iterable[int], capacity: int) -> Iterator[Packing]:
    """Packings over `base`: in that order, and then with what was last left out going first."""
    order = list(order)
    for _ in range(ATTEMPTS):
        packing = base.copy()
        packing.fill(order, capacity)
        order.sort(key=packing.offsets.__contains__)
        yield packing


def tightest_packing(lifetimes: Lifetimes, items: Sequence[int], enough: int = 0) -> Packing:
    """All those items, as low as a few attempts get them. A height of `enough` ends the search."""
    peak, unlimited = lifetimes.peak_bytes(items), sum(lifetimes.sizes)
    packings = []
    order = lifetimes.largest_first(items)
    for packing in attempts(Packing(lifetimes), order, peak):
        packing.fill(order, unlimited)
        if packing.height <= max(peak, enough):
            return packing
        packings.append(packing)
    return min(packings, key=lambda packing: packing.height)
