"""One allocation: its place, its lifetime and the host storage behind its values."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from xpusim.memory.dtypes import Array
from xpusim.memory.host import require_host_memory
from xpusim.memory.sites import Site
from xpusim.memory.space import AddressSpace, round_up

# All ones reads as NaN in every float type, so a use of unwritten memory shows in the values.
_POISON = 0xFF


@dataclass(slots=True, eq=False)
class Allocation:
    """`kind` says what ends its life: its last reference, a `free`, or its guard's exit.

    `values_absent` marks one that an estimate wrote without computing; `written_on` names the
    streams that have written it.
    """

    name: str
    level: str
    space: AddressSpace
    address: int
    nbytes: int
    kind: Literal["tensor", "raw", "scratch"]
    allocated_at: Site | None = None
    released_at: Site | None = None
    live: bool = True
    storage: Array | None = None
    values_absent: bool = False
    written_on: set[str] = field(default_factory=set)

    @property
    def footprint(self) -> int:
        """The bytes it takes from its level, alignment included."""
        return round_up(self.nbytes, self.space.alignment)

    def bytes(self) -> Array:
        """The storage, made on first use so that estimates and idle buffers take none."""
        if self.storage is None:
            require_host_memory(self.nbytes, f"Buffer '{self.name}'")
            self.storage = np.full(self.nbytes, _POISON, np.uint8)
        return self.storage
