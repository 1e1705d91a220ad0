"""The search for the fastest plan, when not everything fits."""

from collections.abc import Iterator, Sequence, Set
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple

from xpusim.memory.placement.lifetimes import Lifetimes
from xpusim.memory.placement.packing import Packing, attempts
from xpusim.memory.placement.problem import Problem
from xpusim.memory.placement.sweep import MAX_LANES, MomentSweep

# As shares of L3: an item too small to be worth a choice, and the most that all of them may take.
SMALL_ITEM, SMALL_ITEMS = 1 / 1024, 1 / 64
# How many layouts a sweep keeps at first, and as a last resort.
NARROW, BROAD = 3, 24
# The share of the total time that is not worth another try.
NEGLIGIBLE = 0.002


class Plan(NamedTuple):
    offsets: dict[int, int]
    seconds: float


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

    def fastest(self) -> Plan:
        return min(self._plans(), key=attrgetter("seconds"))

    def _plans(self) -> Iterator[Plan]:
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
            chosen = min(greedy, key=attrgetter("seconds"))
            yield chosen
            lane_of = self._lanes(sorted(large, key=lambda i: len(spans[i]) / sizes[i]))
            settled = [i for i in large if i in chosen.offsets and i not in lane_of]
            settled.sort(key=lambda i: -len(spans[i]))
            base.fill(settled, self._capacity)

        assumed = set(base.offsets)
        sweep = MomentSweep(self._problem, lane_of, base, assumed, self._capacity)
        yield from self._tries(sweep, base, assumed)
        if sweep.cramped and small:
            # Sizes that are powers of two can fill L3 exactly, so the small items must compete.
            base = Packing(self._lifetimes)
            base.fill(settled, self._capacity)
            lane_of = self._lanes([*lane_of, *small])
            sweep = MomentSweep(self._problem, lane_of, base, assumed, self._capacity)
            yield from self._tries(sweep, base, assumed - lane_of.keys())

    def _lanes(self, order: Sequence[int]) -> dict[int, int]:
        return {i: lane for i, lane in self._lifetimes.lanes(order).items() if lane < MAX_LANES}

    def _tries(self, sweep: MomentSweep, base: Packing, assumed: Set[int]) -> Iterator[Plan]:
        """Plans that add to `base`, until one is about as fast as the sweep's ideal choice."""
        ideal = sweep.ideal()
        fast_enough = self._problem.seconds(assumed | set(ideal)) * (1 + NEGLIGIBLE)
        for packing in self._packings(sweep, base, ideal):
            plan = self._filled(packing, power=1)
            yield plan
            if plan.seconds <= fast_enough:
                return

    def _packings(self, sweep: MomentSweep, base: Packing, ideal: list[int]) -> Iterator[Packing]:
        """Cheapest first. Packing by size sees the whole run; the sweep knows what to give up."""
        by_size = attempts(base, self._lifetimes.largest_first(ideal), self._capacity)
        yield next(by_size)
        yield base.copy(sweep.lay_out(NARROW))
        if not self._quick:
            yield from by_size
            yield base.copy(sweep.lay_out(BROAD))

    def _filled(self, packing: Packing, power: float) -> Plan:
        """Adds what fits, in order of the time saved over a power of the bytes and time taken."""
        sizes, spans, savings = self._lifetimes.sizes, self._lifetimes.spans, self._savings
        left = [i for i in self._fitting if i not in packing.offsets]
        left.sort(key=lambda i: -savings[i] / (sizes[i] * len(spans[i])) ** power)
        packing.fill(left, self._capacity)
        return Plan(packing.offsets, self._problem.seconds(packing.offsets))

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
