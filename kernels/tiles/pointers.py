"""Tiles of pointers, and the elements that they come to."""

from typing import Any, NamedTuple, NoReturn

import numpy as np

from xpusim.devices import InvalidArgument
from xpusim.kernels.tiles.indices import Index, added, as_mask, as_offsets, scaled
from xpusim.kernels.tiles.memories import VERBS, ElementAccess, Memory
from xpusim.kernels.tiles.patterns import Pattern
from xpusim.kernels.tiles.running import LaunchState, current, outlived
from xpusim.kernels.tiles.values import moved
from xpusim.kernels.tiles.views import View
from xpusim.kernels.tiles.widths import wrapped
from xpusim.memory.dtypes import DType, bool_, int64
from xpusim.memory.findings import Kind
from xpusim.sim.programs import AccessKind


class Stray(NamedTuple):
    """An index that leaves its axis in some lane, which a mask may yet hide."""

    axis: int
    length: int
    pattern: Pattern | None
    base: int


class Pointers:
    """A tile of pointers into one buffer. As in C, adding to it is unchecked; its use is."""

    __slots__ = ("base", "memory", "pattern", "strays", "view")
    __array_ufunc__ = __iter__ = None

    def __init__(
        self,
        memory: Memory,
        pattern: Pattern | None,
        base: int,
        strays: tuple[Stray, ...] = (),
        view: View | None = None,
    ) -> None:
        self.memory = memory
        self.pattern = pattern
        self.base = base
        self.strays = strays
        self.view = view

    @property
    def dtype(self) -> DType:
        return self.memory.dtype

    def __add__(self, offsets: Any) -> "Pointers":
        memory, pattern = self.memory, self.pattern
        if memory.is_local:
            raise InvalidArgument("Local memory is each core's own; index it, as in buffer[:, i].")
        further, base = as_offsets(offsets)
        if further is not None:
            pattern = further if pattern is None else added(pattern, further)
        return Pointers(memory, pattern, self.base + base, (), self.view)

    __radd__ = __add__

    def __sub__(self, offsets: Any) -> "Pointers":
        pattern, base = as_offsets(offsets)
        if pattern is None:
            return self + -base
        return self + Index(scaled(pattern, -1), -base, int64, current().program)

    def _not_loaded(self, *_: Any) -> NoReturn:
        raise InvalidArgument(
            f"These are pointers into '{self.memory.name}', not values. Use tiles.load(pointers) "
            "and tiles.store(pointers, tile), or index the argument itself, as in x[i]."
        )

    __mul__ = __rmul__ = __truediv__ = __rtruediv__ = __rsub__ = __matmul__ = _not_loaded
    __lt__ = __le__ = __gt__ = __ge__ = __neg__ = _not_loaded

    def __setitem__(self, key: Any, value: Any) -> None:
        self._not_loaded()

    def __getitem__(self, key: Any) -> Any:
        """New axes, as in `rows[:, None]`."""
        parts = key if isinstance(key, tuple) else (key,)
        if not all(part is None or isinstance(part, slice) for part in parts):
            self._not_loaded()
        patterns = current().patterns

        def picked(pattern: Pattern | None, base: int) -> tuple[Pattern, int]:
            values = np.broadcast_to(pattern.values if pattern else 0, shape)
            result, start = patterns.of(moved(values, lambda each: each[key]))
            return result, base + start

        shape = self.pattern.shape if self.pattern else ()
        strays = [Stray(*each[:2], *picked(*each[2:])) for each in self.strays]
        return Pointers(self.memory, *picked(self.pattern, self.base), tuple(strays), self.view)

    def __repr__(self) -> str:
        offsets = self.base if self.pattern is None else self.pattern.values + self.base
        return f"'{self.memory.name}' + {offsets}"

    def touch(self, running: LaunchState, mask: Any, access_kind: AccessKind) -> ElementAccess:
        """The elements that are not masked out, less any that are out of bounds."""
        memory, pattern = self.memory, self.pattern or running.patterns.single
        if memory.scope is not running and memory.scope is not running.program:
            raise outlived(f"'{memory.name}'")
        if type(mask) is Index and mask.dtype is bool_ and mask.program is running.program:
            mask = mask.pattern
        elif mask is not None:
            mask = as_mask(running, mask)
        chosen = pattern.derived.get(mask) or pattern.select(mask)
        start = self.base + chosen.low
        touch = ElementAccess(memory, chosen, start)
        if self.strays or start < 0 or start + chosen.span > memory.size:
            return (
                self.inside(running, touch, access_kind)
                if chosen.count
                else ElementAccess(memory, chosen, 0)
            )
        if self.view is not None:
            self.view.check(running, touch, access_kind)
        return touch

    def inside(
        self, running: LaunchState, touch: ElementAccess, access_kind: AccessKind
    ) -> ElementAccess:
        """The access less its lanes that are out of bounds, which are reported."""
        memory, chosen = self.memory, touch.chosen
        elements = chosen.offsets + wrapped(touch.start)
        outside, what = (elements < 0) | (elements >= memory.size), ""
        for axis, length, pattern, base in self.strays:
            values = np.broadcast_to(pattern.values if pattern else 0, chosen.shape)
            indices = values.reshape(-1)[chosen.positions] + wrapped(base)
            if (off := (indices < 0) | (indices >= length)).any():
                outside |= off
                what = what or (
                    f"'{memory.name}' at index {indices[off][0]:,} of axis {axis}, which has "
                    f"{length:,} elements"
                )
        if not outside.any():
            return touch
        what = what or f"{touch.describe(outside)}, which holds {memory.size:,}"
        kind = Kind.OUT_OF_BOUNDS_WRITE if access_kind.writes else Kind.OUT_OF_BOUNDS_READ
        running.report(kind, f"{VERBS[access_kind]} {what}", memory.allocation)
        kept = chosen.without(outside)
        kept.derived["strayed"] = chosen.positions[outside]
        return ElementAccess(memory, kept, wrapped(self.base + kept.low) if kept.count else 0)
