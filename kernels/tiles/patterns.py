"""Index patterns. A kernel uses the same few over and over, each time from another base.

So an index tile is a pattern and a number to add to it, and all that follows from the pattern,
such as its sectors and its bank conflicts, is worked out once.
"""

from collections.abc import Hashable
from functools import cached_property
from typing import Any

import numpy as np

from xpusim.memory.dtypes import Array, Shape


class Pattern:
    """int64 values whose first is 0, or a mask. `derived` remembers what has been made from it."""

    __slots__ = ("derived", "high", "low", "shape", "values")

    def __init__(self, values: Array) -> None:
        self.values = values
        self.shape: Shape = values.shape
        self.low = int(values.min()) if values.size else 0
        self.high = int(values.max()) if values.size else 0
        self.derived: dict[Hashable, Any] = {}

    def select(self, mask: "Pattern | None") -> "Selection":
        """Its elements that are not masked out."""
        key = None if mask is None or (mask.low and mask.shape == self.shape) else mask
        if (found := self.derived.get(key)) is None:
            found = self.derived[key] = Selection(self.values, None if key is None else key.values)
        assert isinstance(found, Selection)
        return found


class Patterns:
    """One object for each distinct pattern of a launch."""

    def __init__(self) -> None:
        self._known: dict[tuple[Shape, bool, bytes], Pattern] = {}
        self.made: dict[Hashable, Any] = {}

    def of(self, values: Array) -> tuple[Pattern, int]:
        """The pattern, and what to add to it."""
        is_mask, base = values.dtype == np.bool_, 0
        if not is_mask and values.size:
            values = values.astype(np.int64, copy=False)
            base = int(values.flat[0])
            values = values - base
        data = values.tobytes()
        key = (values.shape, is_mask, data)
        if key not in self._known:
            self._known[key] = Pattern(np.frombuffer(data, values.dtype).reshape(values.shape))
        return self._known[key], base


class Selection:
    """The elements that one access touches: their offsets from the lowest, and their `lanes`.

    A lane is a position in the tile, counted row by row. `index` picks them out of memory.
    """

    def __init__(self, values: Array, mask: Array | None) -> None:
        self.lanes: Array | None = None
        if mask is not None:
            values, mask = np.broadcast_arrays(values, mask)
            self.lanes = None if mask.all() else np.flatnonzero(mask)
        self.shape: Shape = values.shape
        self.size: int = values.size
        offsets = values.reshape(-1) if self.lanes is None else values.reshape(-1)[self.lanes]
        self.count = len(offsets)
        self.low = int(offsets.min()) if self.count else 0
        self.offsets: Array = offsets - self.low
        self.span = int(self.offsets.max()) + 1 if self.count else 0
        in_order = self.span == self.count and bool((np.diff(offsets) == 1).all())
        self.index: slice | Array = slice(self.count) if in_order else self.offsets
        self.derived: dict[Hashable, Any] = {}

    @property
    def positions(self) -> Array:
        return np.arange(self.size) if self.lanes is None else self.lanes

    @cached_property
    def distinct(self) -> Array:
        return self.offsets if isinstance(self.index, slice) else np.unique(self.offsets)

    @cached_property
    def runs(self) -> tuple[Array, Array]:
        """The starts and the ends of its contiguous pieces, in order of address."""
        offsets = self.distinct
        breaks = np.flatnonzero(np.diff(offsets) > 1)
        return offsets[np.r_[0, breaks + 1]], offsets[np.r_[breaks, -1]] + 1

    def without(self, dropped: Array) -> "Selection":
        """Less some of its elements. Offsets count from the same base as before."""
        values, mask = np.zeros(self.size, np.int64), np.zeros(self.size, bool)
        values[self.positions], mask[self.positions] = self.offsets + self.low, ~dropped
        return Selection(values.reshape(self.shape), mask.reshape(self.shape))

    def meets(self, other: "Selection", distance: int) -> bool:
        """Whether they share an element, when the other's lowest lies this far above its own."""
        if not -other.span < distance < self.span:
            return False
        if (key := (other, distance)) not in self.derived:
            self.derived[key] = bool(np.isin(other.distinct + distance, self.distinct).any())
        return bool(self.derived[key])
