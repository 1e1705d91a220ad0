"""Plans that may be the fastest."""

from collections.abc import Iterator, Sequence

from xpusim.memory.placement.lifetimes import Lifetimes
from xpusim.memory.placement.packing import Packing
from xpusim.memory.placement.problem import Problem


def candidate_plans(
    problem: Problem, lifetimes: Lifetimes, fitting: Sequence[int], capacity: int, quick: bool
) -> Iterator[dict[int, int]]:
    sizes, spans = lifetimes.sizes, lifetimes.spans
    gains = [0.0] * len(sizes)
    for items, seconds in problem.terms:
        for bit, item in enumerate(items):
            gains[item] += seconds[0] - seconds[1 << bit] + seconds[-1 - (1 << bit)] - seconds[-1]
    for power in (1,) if quick else (1, 0.5, 0):
        packing = Packing(lifetimes)
        worth = {i: -gains[i] / (sizes[i] * len(spans[i])) ** power for i in fitting}
        packing.fill(sorted(fitting, key=worth.__getitem__), capacity)
        yield packing.offsets
