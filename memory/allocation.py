"""One allocation: its place, its lifetime and the host storage behind its values."""

from dataclasses import dataclass, field
from typing import Literal, TypeAlias

import numpy as np

from xpusim.memory.allocators import Allocator, Grant, Lifetime
from xpusim.memory.host import require_host_memory
from xpusim.memory.origins import Site
from xpusim.memory.shadow import Shadow
from xpusim.memory.space import AddressSpace
from xpusim.numerics.arrays import Array

Ending: TypeAlias = Literal["free", "guard", "inner guard", "move"]


def poison(nbytes: int) -> Array:
    """All ones read as NaN in every float type, so a use of unwritten memory shows in values."""
    storage = np.empty(nbytes, np.uint8)
    storage.fill(0xFF)
    return storage


@dataclass(slots=True, eq=False)
class Allocation:
    """A buffer while its program runs. `number` is what the trace knows it by.

    `values_absent` marks one that an estimate wrote without computing; `written_on` names the
    streams that have written it.
    """

    number: int
    name: str
    grant: Grant
    nbytes: int
    kind: Lifetime
    allocator: Allocator
    allocated_at: Site | None = None
    released_at: Site | None = None
    live: bool = True
    ended_by: Ending = "free"
    storage: Array | None = None
    values_absent: bool = False
    written_on: set[str] = field(default_factory=set)
    # Its int16 levels before rounding: kept at full precision, and where rounding may do harm.
    unrounded: Array | None = None
    # For scratch in a workspace, the buffer that it lies inside.
    lender: "Allocation | None" = None
    _shadow: Shadow | None = None

    @property
    def shadow(self) -> Shadow:
        if self._shadow is None:
            self._shadow = Shadow()
        return self._shadow

    def end(self, site: Site | None, ending: Ending) -> None:
        self.live, self.released_at, self.ended_by = False, site, ending
        self.storage = self.unrounded = self._shadow = None

    @property
    def space(self) -> AddressSpace:
        return self.grant.space

    @property
    def level(self) -> str:
        return self.grant.space.name

    @property
    def address(self) -> int:
        return self.grant.address

    def bytes(self) -> Array:
        """The storage, made on first use so that estimates and idle buffers take none."""
        if self.storage is None:
            require_host_memory(self.nbytes, f"Buffer '{self.name}'")
            self.storage = poison(self.nbytes)
        return self.storage
