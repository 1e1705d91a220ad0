"""Index patterns. A kernel uses the same few over and over, each time from another base.

So an index tile is a pattern and a number to add to it, and all that follows from the pattern,
such as its sectors and its bank conflicts, is worked out once.
"""

from collections.abc import Hashable
from functools import cached_property
from typing import Any

import numpy as np

from xpusim.kernels.tiles.shapes import common_shape
from xpusim.numerics.arrays import Array, Shape

# Patterns that data decides seldom come again, so all are forgotten once they take this much.
_MOST_BYTES = 2**25
_OVERHEAD_BYTES = 512


class Pattern:
    """int64 values whose first is 0, or a mask. `derived` remembers what has been made from it."""

    __slots__ = ("derived", "high", "low", "shape", "values")

    def __init__(self, values: Array) -> None:
        self.values = values
        self.shape: Shape = values.shape
        self.low, self.high = int(values.min()), int(values.max())
        self.derived: dict[Hashable, Any] = {}

    def select(self, mask: "Pattern | None") -> "ActiveElements":
        """Its elements that are not masked out."""
        found: ActiveElements | None = self.derived.get(mask)
        if found is None:
            if mask and common_shape(self.shape, mask.shape) == self.shape and mask.low:
                found = self.select(None)
            else:
                found = ActiveElements(self.values, mask.values if mask else None)
            self.derived[mask] = found
        return found


class Patterns:
    """One object for each distinct pattern of a launch."""

    def __init__(self) -> None:
        self._known: dict[tuple[Shape, bool, bytes], Pattern] = {}
        self._nbytes = 0
        self.made: dict[Hashable, Any] = {}
        # That of a single pointer.
        self.single = Pattern(np.zeros((), np.int64))
        # Those that outlive any one program.
        self.lasting = [self.single]

    def of(self, values: Array) -> tuple[Pattern, int]:
        """The pattern, and what to add to it."""
        is_mask, base = values.dtype == np.bool_, 0
        if not is_mask:
            values = values.astype(np.int64, copy=False)
            base = int(values.flat[0])
            values = values - base
        data = values.tobytes()
        key = (values.shape, is_mask, data)
        if key not in self._known:
            self._nbytes += len(data) + _OVERHEAD_BYTES
            if self._nbytes > _MOST_BYTES + 16 * len(data):
                self._forget()
            self._known[key] = Pattern(np.frombuffer(data, values.dtype).reshape(values.shape))
        return self._known[key], base

    def keep_all(self) -> None:
        """Mark those made so far as lasting."""
        self.lasting += self._known.values()

    def _forget(self) -> None:
        for pattern in (*self.lasting, *self._known.values()):
            pattern.derived.clear()
        self._known.clear()
        self.made.clear()
        self._nbytes = 0


class ActiveElements:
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
        self.is_contiguous = self.span == self.count and bool((np.diff(offsets) == 1).all())
        self.index: slice | Array = slice(self.count) if self.is_contiguous else self.offsets
        self.derived: dict[Hashable, Any] = {}

    @property
    def positions(self) -> Array:
        return np.arange(self.size) if self.lanes is None else self.lanes

    @cached_property
    def distinct(self) -> Array:
        return self.offsets if self.is_contiguous else distinct_values(self.offsets)

    def runs(self) -> Array:
        """The starts, and below them the ends, of its contiguous pieces."""
        if self.is_contiguous:
            return np.array([[0], [self.count]])
        offsets = distinct_values(self.offsets)
        is_break = np.ones(len(offsets) + 1, bool)
        is_break[1:-1] = offsets[1:] - offsets[:-1] > 1
        return np.array([offsets[is_break[:-1]], offsets[is_break[1:]] + 1])

    def without(self, dropped: Array) -> "ActiveElements":
        """Less some of its elements. Offsets count from the same base as before."""
        values, mask = np.zeros(self.size, np.int64), np.zeros(self.size, bool)
        values[self.positions], mask[self.positions] = self.offsets + self.low, ~dropped
        return ActiveElements(values.reshape(self.shape), mask.reshape(self.shape))

    def meets(self, other: "ActiveElements", distance: int) -> bool:
        """Whether they share an element, when the other's lowest lies this far above its own."""
        if not -other.span < distance < self.span:
            return False
        if self.is_contiguous and other.is_contiguous:
            return bool(self.count and other.count)
        if (key := (other, distance)) not in self.derived:
            self.derived[key] = bool(np.isin(other.distinct + distance, self.distinct).any())
        return bool(self.derived[key])


def distinct_values(values: Array) -> Array:
    """np.unique, which hashes, and takes several times as long on a tile."""
    ordered, is_first = np.sort(values), np.ones(len(values), bool)
    is_first[1:] = ordered[1:] != ordered[:-1]
    return ordered[is_first]
