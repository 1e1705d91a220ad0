"""What global and on-chip memory share, as programs see them."""

from abc import ABC, abstractmethod

import numpy as np

from xpusim.kernels.tiles.lanes import MANY
from xpusim.kernels.tiles.patterns import ActiveElements
from xpusim.kernels.tiles.running import InFlight, LaunchState, Line
from xpusim.memory.allocation import Allocation
from xpusim.memory.dtypes import DType
from xpusim.memory.findings import Kind
from xpusim.numerics.arrays import Array
from xpusim.sim.programs import AccessKind

VERBS = {
    AccessKind.LOAD: "reads",
    AccessKind.STORE: "writes",
    AccessKind.ATOMIC: "updates",
    AccessKind.COPY_IN: "copies from",
    AccessKind.COPY_OUT: "copies to",
}
# The modes of access, as messages tell of an earlier one.
READ, WRITE, ATOMIC = "read", "wrote", "updated"
MODES = {
    AccessKind.LOAD: READ,
    AccessKind.COPY_IN: READ,
    AccessKind.STORE: WRITE,
    AccessKind.COPY_OUT: WRITE,
    AccessKind.ATOMIC: ATOMIC,
}
CONFLICTS = {READ: (WRITE, ATOMIC), WRITE: (WRITE, ATOMIC, READ), ATOMIC: (WRITE, READ)}


class Memory(ABC):
    """An array of `size` elements. `flat` holds their values, unless this is an estimate.

    `scope` is the launch or the program that may use it.
    """

    size: int
    address = 0
    flat: Array | None = None
    allocation: Allocation | None = None
    is_local = False

    def __init__(self, name: str, dtype: DType, scope: object) -> None:
        self.name, self.dtype, self.scope = name, dtype, scope
        # The copies in flight to it, and from it, with what each touches of it.
        self.arriving: dict[InFlight, ElementAccess] = {}
        self.leaving: dict[InFlight, ElementAccess] = {}

    @abstractmethod
    def access(
        self, running: LaunchState, touch: "ElementAccess", access_kind: AccessKind, site: Line
    ) -> None:
        """Check an access, remember it, and record its step."""

    @abstractmethod
    def landed(
        self, running: LaunchState, touch: "ElementAccess", access_kind: AccessKind, site: Line
    ) -> None:
        """A copy ends. Barriers and atomics that came while it was in flight did not cover it."""

    def publish(self, running: LaunchState, touch: "ElementAccess") -> None:
        """After an atomic on one element, which other programs may take for a flag."""
        return None

    def element(self, index: int) -> str:
        return f"{index:,}"

    def check_one_writer(self, running: LaunchState, touch: "ElementAccess") -> None:
        """Of a store whose lanes do not all have an element of their own."""
        lanes = running.lanes
        if (shared := lanes.owners(touch.chosen) == MANY).any():
            what = touch.describe(shared, touch.chosen.distinct)
            message = f"has several {lanes.noun}s write {what} at once"
            running.report(Kind.WRITE_WRITE_RACE, message, self.allocation)

    def report_unwritten(
        self, running: LaunchState, touch: "ElementAccess", access_kind: AccessKind, missing: Array
    ) -> None:
        if np.count_nonzero(missing):
            running.report(
                Kind.UNINITIALIZED_READ,
                f"{VERBS[access_kind]} {touch.describe(missing)}, which nothing has written",
                self.allocation,
            )


class ElementAccess:
    """The elements of one access; `start` is the lowest."""

    __slots__ = ("chosen", "memory", "start")

    def __init__(self, memory: Memory, chosen: ActiveElements, start: int) -> None:
        self.memory = memory
        self.chosen = chosen
        self.start = start

    def describe(self, flagged: Array, offsets: Array | None = None) -> str:
        """The first flagged element, and how many more there are."""
        elements = (self.chosen.offsets if offsets is None else offsets)[flagged].tolist()
        more = len(set(elements)) - 1
        first = self.memory.element(self.start + elements[0])
        return f"element {first}{f' (and {more:,} more)' if more else ''} of '{self.memory.name}'"

    def read(self) -> Array | None:
        """The values, in the order of the lanes."""
        flat, chosen = self.memory.flat, self.chosen
        if flat is None:
            return None
        part = flat[self.start : self.start + chosen.span]
        return part.copy() if chosen.is_contiguous else part.take(chosen.offsets)

    def write(self, values: Array | None) -> None:
        """An estimate that writes values which it does not have forgets the memory's others."""
        flat = self.memory.flat
        if values is None:
            self.memory.flat = None
        elif flat is not None and self.chosen.is_contiguous:
            flat[self.start : self.start + self.chosen.count] = values
        elif flat is not None:
            flat[self.start :][self.chosen.index] = values

    def meets(self, other: "ElementAccess") -> bool:
        return self.chosen.meets(other.chosen, other.start - self.start)
