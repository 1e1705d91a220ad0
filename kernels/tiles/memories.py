"""What global and on-chip memory share, as programs see them."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from xpusim.kernels.tiles.patterns import Selection
from xpusim.kernels.tiles.running import Running
from xpusim.memory.allocation import Allocation
from xpusim.memory.dtypes import Array, DType
from xpusim.memory.findings import Kind
from xpusim.sim.programs import Way

VERBS = {
    Way.LOAD: "reads",
    Way.STORE: "writes",
    Way.ATOMIC: "updates",
    Way.COPY_IN: "copies from",
    Way.COPY_OUT: "copies to",
}


class Memory(ABC):
    """`size` elements. `flat` holds their values, unless this is an estimate.

    `unwritten` marks those that hold nothing yet, and is None where there are none.
    """

    name: str
    dtype: DType
    size: int
    address: int
    flat: Array | None
    unwritten: Array | None
    allocation: Allocation | None = None

    @abstractmethod
    def check(self, running: Running, touch: "Touch", way: Way, site: tuple[str, int]) -> None:
        """Look for races, and remember the access."""

    @abstractmethod
    def charge(self, running: Running, touch: "Touch", way: Way, site: tuple[str, int]) -> None:
        """Record the step."""

    @abstractmethod
    def forget_values(self) -> None:
        """An estimate has written values that it does not have."""

    def element(self, index: int) -> str:
        return f"{index:,}"

    def check_written(self, running: Running, touch: "Touch", way: Way) -> None:
        if self.unwritten is None:
            return
        marks, index = self.unwritten[touch.start :], touch.chosen.index
        if way not in (Way.STORE, Way.COPY_OUT) and (missing := marks[index]).any():
            running.report(
                Kind.UNINITIALIZED_READ,
                f"{VERBS[way]} {touch.describe(missing)}, which nothing has written",
                self.allocation,
            )
        if way.writes:
            marks[index] = False


class Touch(NamedTuple):
    """The elements of one access; `start` is the lowest."""

    memory: Memory
    chosen: Selection
    start: int

    def describe(self, flagged: Array, offsets: Array | None = None) -> str:
        """The first flagged element, and how many more there are."""
        elements = (self.chosen.offsets if offsets is None else offsets)[flagged]
        more = len(np.unique(elements)) - 1
        first = self.memory.element(self.start + int(elements[0]))
        return f"element {first}{f' (and {more:,} more)' if more else ''} of '{self.memory.name}'"

    def read(self) -> Array | None:
        """The values, in the order of the lanes."""
        flat, index = self.memory.flat, self.chosen.index
        if flat is None:
            return None
        part = flat[self.start :]
        return part[index].copy() if isinstance(index, slice) else part.take(index)

    def write(self, values: Array | None) -> None:
        flat = self.memory.flat
        if values is None:
            self.memory.forget_values()
        elif flat is not None:
            flat[self.start :][self.chosen.index] = values

    def meets(self, other: "Touch") -> bool:
        same = self.memory is other.memory
        return same and self.chosen.meets(other.chosen, other.start - self.start)
