"""Plans that may be the fastest, when not everything fits."""

from collections.abc import Container, Iterator, Mapping, Sequence
from functools import cached_property

from xpusim.memory.placement.lifetimes import Lifetimes
from xpusim.memory.placement.packing import Packing
from xpusim.memory.placement.problem import Problem
from xpusim.memory.placement.sweep import MAX_LANES, Sweep

# As shares of L3: an item too small to be worth a choice, and the most that all of them may take.
SMALL_ITEM, SMALL_ITEMS = 1 / 1024, 1 / 64
# How many layouts a sweep keeps, and how many if that loses more than a negligible share of time.
NARROW, BROAD, NEGLIGIBLE = 3, 24, 0.002


class Search:
    """Settles the items that a sweep has no lanes for, sweeps the rest, and fills the gaps."""

    def __init__(
        self,
        problem: Problem,
        lifetimes: Lifetimes,
        fitting: Sequence[int],
        capacity: int,
        quick: bool,
    ) -> None:
        self._problem, self._lifetimes = problem, lifetimes
        self._fitting, self._capacity, self._quick = fitting, capacity, quick

    def plans(self) -> Iterator[dict[int, int]]:
        sizes, spans = self._lifetimes.sizes, self._lifetimes.spans
        by_birth = sorted(self._fitting, key=lambda i: spans[i].start)
        base = Packing(self._lifetimes)
        limit = self._capacity * SMALL_ITEM
        base.fill([i for i in by_birth if sizes[i] <= limit], int(self._capacity * SMALL_ITEMS))
        small = list(base.offsets)
        large = [i for i in by_birth if i not in base.offsets]
        lane_of = self._lanes(large)

        settled = []
        if len(lane_of) < len(large):
            # Too many are alive at once. The small and the long-lived follow a greedy plan.
            powers = (1,) if self._quick else (1, 0.5, 0)
            greedy = (self._filled(Packing(self._lifetimes), power) for power in powers)
            chosen = min(greedy, key=self._problem.seconds)
            yield chosen
            lane_of = self._lanes(sorted(large, key=lambda i: len(spans[i]) / sizes[i]))
            settled = [i for i in large if i in chosen and i not in lane_of]
            settled.sort(key=lambda i: -len(spans[i]))
            base.fill(settled, self._capacity)

        assumed = set(base.offsets)
        offsets, cramped = self._swept(lane_of, base, assumed)
        yield offsets
        if cramped and small:
            # Sizes that are powers of two can fill L3 exactly, so the small items must compete.
            base = Packing(self._lifetimes)
            base.fill(settled, self._capacity)
            yield self._swept(self._lanes([*lane_of, *small]), base, assumed)[0]

    def _lanes(self, order: Sequence[int]) -> dict[int, int]:
        return {i: lane for i, lane in self._lifetimes.lanes(order).items() if lane < MAX_LANES}

    def _swept(
        self, lane_of: Mapping[int, int], base: Packing, assumed: Container[int]
    ) -> tuple[dict[int, int], bool]:
        """Completes `base`, and says whether what it held already ruled some choice out."""
        sweep = Sweep(self._problem, lane_of, base, assumed, self._capacity)
        lost, offsets = sweep.lay_out(NARROW)
        if lost and not self._quick and lost > NEGLIGIBLE * self._problem.seconds(offsets):
            broad_lost, broad_offsets = sweep.lay_out(BROAD)
            if broad_lost < lost:
                offsets = broad_offsets
        for item, offset in offsets.items():
            base.put(item, offset)
        return self._filled(base, power=1), sweep.cramped

    def _filled(self, packing: Packing, power: float) -> dict[int, int]:
        """Adds what fits, in order of the time saved over a power of the bytes and time taken."""
        sizes, spans, savings = self._lifetimes.sizes, self._lifetimes.spans, self._savings
        left = [i for i in self._fitting if i not in packing.offsets]
        left.sort(key=lambda i: -savings[i] / (sizes[i] * len(spans[i])) ** power)
        packing.fill(left, self._capacity)
        return packing.offsets

    @cached_property
    def _savings(self) -> list[float]:
        """What each item saves as the first to go in L3, plus what it saves as the last."""
        savings = [0.0] * len(self._problem.items)
        for items, seconds in self._problem.terms:
            full = len(seconds) - 1
            for bit, item in enumerate(items):
                savings[item] += seconds[0] - seconds[1 << bit]
                savings[item] += seconds[full ^ (1 << bit)] - seconds[full]
        return savings
