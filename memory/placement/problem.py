"""What may go in L3, and what each choice costs."""

from collections.abc import Container, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from xpusim.memory.placement.lifetimes import Item, Lifetimes
from xpusim.memory.placement.packing import tightest_packing


class Term(NamedTuple):
    """The time of one launch. Bit i of an index into `seconds` says that `items[i]` is in L3."""

    items: tuple[int, ...]
    seconds: Sequence[float]


@dataclass(frozen=True)
class Problem:
    """Putting one more item in L3 never makes a term slower, but savings need not add up."""

    items: Sequence[Item]
    terms: Sequence[Term]

    @cached_property
    def lifetimes(self) -> Lifetimes:
        return Lifetimes(self.items)

    def seconds(self, placed: Container[int]) -> float:
        """The total time with those items in L3."""
        total = 0.0
        for items, seconds in self.terms:
            index = 0
            for item in reversed(items):
                index += index + (item in placed)
            total += seconds[index]
        return total

    def enough_bytes(self) -> int:
        """A capacity from which the best plan places every item. No term is read."""
        return tightest_packing(self.lifetimes, range(len(self.items))).height
