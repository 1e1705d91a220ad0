"""Items, and an index of which are alive together."""

from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple

ALIGNMENT = 64

# Above this mean lifetime, in moments, a tree of cells costs less than a cell for each moment.
LONG_LIFETIME = 24


class Item(NamedTuple):
    """A tensor, or one step's scratch, alive from step `first` to step `last` inclusive."""

    nbytes: int
    first: int
    last: int
    scratch: bool = False


def live_bytes(spans: Iterable[tuple[int, int, int]], steps: int) -> list[int]:
    """The bytes alive at each step, from the size and the first and last steps of each buffer."""
    changes = [0] * (steps + 1)
    for nbytes, first, last in spans:
        changes[first] += nbytes
        changes[last + 1] -= nbytes
    return list(accumulate(changes[:steps]))


class Lifetimes:
    """Lifetimes in moments: the runs of steps in which no item is born after another has died.

    To find what an item meets without comparing pairs, each item leaves a note in the cells
    `writes[item]`. The cells `reads[item]` then hold the notes of just the items that it meets.
    """

    def __init__(self, items: Sequence[Item]) -> None:
        self.sizes = [item.nbytes for item in items]
        births, deaths = {item.first for item in items}, {item.last for item in items}
        moment_of, moment, died = {}, 0, False
        for step in sorted(births | deaths):
            if died and step in births:
                moment, died = moment + 1, False
            moment_of[step] = moment
            died = died or step in deaths
        self.moments = moment + 1
        self.spans = [range(moment_of[item.first], moment_of[item.last] + 1) for item in items]
        self.cells = self.moments
        self.reads: Sequence[Sequence[int]] = self.spans
        self.writes: Sequence[Sequence[int]] = self.spans
        if sum(map(len, self.spans)) > LONG_LIFETIME * len(items):
            leaves = 1 << moment.bit_length()
            self.cells = 4 * leaves
            self.reads, self.writes = zip(
                *(_tree_cells(span, leaves) for span in self.spans), strict=True
            )

    def peak_bytes(self, items: Iterable[int]) -> int:
        """The most bytes of those items that are alive at once."""
        spans = ((self.sizes[i], self.spans[i].start, self.spans[i].stop - 1) for i in items)
        return max(live_bytes(spans, self.moments))

    def largest_first(self, items: Iterable[int]) -> list[int]:
        return sorted(items, key=self.sizes.__getitem__, reverse=True)

    def lanes(self, order: Iterable[int]) -> dict[int, int]:
        """Gives each item in turn the lowest lane that no item it meets has taken."""
        taken = [0] * self.cells
        lane_of = {}
        for item in order:
            met = 0
            for cell in self.reads[item]:
                met |= taken[cell]
            free = ~met & (met + 1)
            for cell in self.writes[item]:
                taken[cell] |= free
            lane_of[item] = free.bit_length() - 1
        return lane_of


def _tree_cells(span: range, leaves: int) -> tuple[list[int], list[int]]:
    """The cells to read and to write in a segment tree over the moments.

    Node n has cell 2n for the items that cover it, and 2n + 1 for those that cover part of it.
    """
    reads, writes = [], []
    pending = [(1, 0, leaves)]
    for node, start, stop in pending:
        reads.append(2 * node)
        if span.start <= start and stop <= span.stop:
            reads.append(2 * node + 1)
            writes.append(2 * node)
            continue
        writes.append(2 * node + 1)
        middle = (start + stop) // 2
        if span.start < middle:
            pending.append((2 * node, start, middle))
        if middle < span.stop:
            pending.append((2 * node + 1, middle, stop))
    return reads, writes
