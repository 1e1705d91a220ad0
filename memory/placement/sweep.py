"""A search through time for which items to place, and where.

Few items are alive at once, so a backward pass can tabulate the least time still to come for
every subset of them, ignoring offsets. A forward pass then lays the items out, and keeps the few
layouts that have lost least against those tables. If one loses nothing, no layout is better.
"""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from math import inf
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from xpusim.memory.placement.packing import Packing
from xpusim.memory.placement.problem import Problem
from xpusim.numerics.arrays import Array

# A table has an entry for each subset of the lanes.
MAX_LANES = 9
# Without a limit, arrangements of the same items crowd out the layouts that gave one up.
MAX_ARRANGEMENTS = 8

# In place of a lane, for an item that is not being chosen.
_IN, _OUT = -1, -2

# Start, end and last moment.
_Block = tuple[int, int, int]
# An item, its offset, and the items placed before it.
_History = tuple[int, int, "_History"] | None
# Seconds lost, the risk of fragmentation (which breaks ties, and fades), blocks by address, lanes
# in L3, and history. These are plain tuples because a search makes thousands.
_Layout = tuple[float, float, tuple[_Block, ...], int, _History]


class _Choice(NamedTuple):
    item: int
    nbytes: int
    span: range
    lane: int
    floor: int
    advantage: Array  # the time that placing it finally saves, by the subset of lanes in L3


class MomentSweep:
    """Chooses among the items of `lane_of`, and lays them out above those of `base`.

    Items alive together must have different lanes. Of the other items, those in `assumed` count
    as being in L3. `cramped` says whether `base` alone rules some choice out.
    """

    def __init__(
        self,
        problem: Problem,
        lane_of: Mapping[int, int],
        base: Packing,
        assumed: Container[int],
        capacity: int,
    ) -> None:
        sizes, spans = base.lifetimes.sizes, base.lifetimes.spans
        order = sorted(lane_of, key=lambda i: (spans[i].start, -spans[i].stop))
        width = max(lane_of.values(), default=0) + 1
        charges = _charges(problem, order, lane_of, spans, assumed)
        alive_bytes = _alive_bytes(order, lane_of, sizes, spans, width)
        members, without, with_ = _subsets(width)
        self.cramped = False
        self._capacity = capacity
        self._choices: list[_Choice] = []
        to_come = np.zeros(1 << width)
        for item, alive in zip(reversed(order), reversed(alive_bytes), strict=True):
            lane, floor = lane_of[item], base.top_during(item)
            for seconds, pattern in charges.get(item, ()):
                to_come += np.asarray(seconds)[_entries(pattern, width)]
            outside, inside = to_come[without[lane]], to_come[with_[lane]]
            if sum(alive) > capacity - floor:
                loads = members.dot(alive)[with_[lane]]
                over = loads > capacity - floor
                inside[over] = inf
                if floor and not self.cramped:
                    self.cramped = bool(loads[over].min() <= capacity)
            to_come = np.minimum(outside, inside)
            advantage = outside - inside
            self._choices.append(_Choice(item, sizes[item], spans[item], lane, floor, advantage))
        self._choices.reverse()

    def ideal(self) -> list[int]:
        """The items to place if any choice that has room could be packed."""
        chosen, lanes = [], 0
        for choice in self._choices:
            lanes &= ~(1 << choice.lane)
            if choice.advantage[lanes] > 0:
                lanes |= 1 << choice.lane
                chosen.append(choice.item)
        return chosen

    def lay_out(self, breadth: int) -> dict[int, int]:
        """The best offsets found by keeping `breadth` layouts from one item to the next."""
        layouts: list[_Layout] = [(0.0, 0.0, (), 0, None)]
        for choice in self._choices:
            layouts = self._grown(_best_few(layouts, choice.span.start, breadth), choice)
        history = layouts[0][-1]
        offsets = {}
        while history:
            item, offsets[item], history = history
        return offsets

    def _grown(self, layouts: Iterable[_Layout], choice: _Choice) -> list[_Layout]:
        """Each layout without the item, and with it at either end of each gap; best first."""
        item, size, span, lane, floor, advantage = choice
        capacity, last, bit = self._capacity, span[-1], 1 << lane
        grown: list[_Layout] = []
        for lost, risk, blocks, lanes, history in layouts:
            gain = advantage.item(lanes)
            grown.append((lost + max(gain, 0), risk / 2, blocks, lanes & ~bit, history))
            if gain == -inf:
                continue
            lost += max(-gain, 0)
            low, low_last = floor, last
            for at, (high, end, high_last) in enumerate((*blocks, (capacity, capacity, last))):
                if high - low >= size:
                    ends = ((low, low_last), (high - size, high_last))
                    for offset, neighbour_last in ends if blocks else ends[:1]:
                        placed = (*blocks[:at], (offset, offset + size, last), *blocks[at:])
                        # An item that outlives its neighbour is left splitting the free space.
                        cut_off = min(offset - floor, capacity - offset - size)
                        added = cut_off if neighbour_last < last else cut_off / 16
                        step = (item, offset, history)
                        grown.append((lost, risk / 2 + added, placed, lanes | bit, step))
                if end > low:
                    low, low_last = end, high_last
        grown.sort(key=itemgetter(0, 1))
        return grown


def _best_few(layouts: Iterable[_Layout], now: int, breadth: int) -> Iterator[_Layout]:
    """The first layouts that still differ at that moment, with their dead blocks removed."""
    seen = set()
    arrangements: dict[frozenset[tuple[int, int]], int] = {}
    for lost, risk, blocks, lanes, history in layouts:
        blocks = tuple([block for block in blocks if block[2] >= now])
        if blocks in seen:
            continue
        contents = frozenset([(end - start, last) for start, end, last in blocks])
        arrangements[contents] = arrangements.get(contents, 0) + 1
        if arrangements[contents] <= MAX_ARRANGEMENTS:
            seen.add(blocks)
            yield lost, risk, blocks, lanes, history
            if len(seen) == breadth:
                return


def _charges(
    problem: Problem,
    order: Sequence[int],
    lane_of: Mapping[int, int],
    spans: Sequence[range],
    assumed: Container[int],
) -> dict[int, list[tuple[Sequence[float], tuple[int, ...]]]]:
    """Each term under the last of its items to be chosen, with each item's lane, _IN or _OUT."""
    position = {item: at for at, item in enumerate(order)}
    charges: dict[int, list[tuple[Sequence[float], tuple[int, ...]]]] = {}
    for items, seconds in problem.terms:
        positions = [position[item] for item in items if item in position]
        if not positions:
            continue
        latest = order[max(positions)]
        now = spans[latest].start
        pattern = []
        for item in items:
            if item not in position:
                pattern.append(_IN if item in assumed else _OUT)
            else:
                # An item that is dead by now may have passed its lane on.
                pattern.append(lane_of[item] if now < spans[item].stop else _IN)
        charges.setdefault(latest, []).append((seconds, tuple(pattern)))
    return charges


def _alive_bytes(
    order: Sequence[int],
    lane_of: Mapping[int, int],
    sizes: Sequence[int],
    spans: Sequence[range],
    width: int,
) -> list[list[int]]:
    """The bytes in each lane as each item is born."""
    holders = [(0, 0)] * width
    rows = []
    for item in order:
        holders[lane_of[item]] = (sizes[item], spans[item].stop)
        now = spans[item].start
        rows.append([size if now < stop else 0 for size, stop in holders])
    return rows


@cache
def _subsets(width: int) -> tuple[Array, list[Array], list[Array]]:
    """Which lanes each subset holds; and for each lane, every subset without it and with it."""
    subsets = np.arange(1 << width)
    members = (subsets[:, None] >> np.arange(width) & 1).astype(float)
    bits = [1 << lane for lane in range(width)]
    return members, [subsets & ~bit for bit in bits], [subsets | bit for bit in bits]


@lru_cache(maxsize=1024)
def _entries(pattern: tuple[int, ...], width: int) -> Array:
    """The entry of a term's table that each subset of the lanes selects."""
    weights, always = [0] * width, 0
    for bit, lane in enumerate(pattern):
        if lane >= 0:
            weights[lane] = 1 << bit
        elif lane == _IN:
            always += 1 << bit
    entries: Array = (_subsets(width)[0].dot(weights) + always).astype(np.intp)
    return entries
