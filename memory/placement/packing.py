"""Offsets for items, such that two alive together share no byte."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence

from xpusim.memory.placement.lifetimes import Lifetimes


class Packing:
    """Items at fixed offsets."""

    def __init__(self, lifetimes: Lifetimes) -> None:
        self.lifetimes = lifetimes
        self.offsets: dict[int, int] = {}
        self.height = 0
        # Each cell's used bytes as start, end, start, end..., with touching ranges merged.
        self._used: list[list[int]] = [[] for _ in range(lifetimes.cells)]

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


def tightest_packing(lifetimes: Lifetimes, items: Sequence[int], enough: int = 0) -> Packing:
    """All those items, as low as a few orders get them. A height of `enough` ends the search."""
    sizes, spans = lifetimes.sizes, lifetimes.spans
    enough = max(enough, lifetimes.peak_bytes(items))
    unlimited = sum(sizes)
    packings = []
    for key in (lambda i: -sizes[i], lambda i: -sizes[i] * len(spans[i])):
        packing = Packing(lifetimes)
        packing.fill(sorted(items, key=key), unlimited)
        packings.append(packing)
        if packing.height <= enough:
            break
    return min(packings, key=lambda packing: packing.height)
