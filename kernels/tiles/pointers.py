"""Pointers and references, as kernels get them, and the elements that they come to."""

from math import prod
from typing import Any, NamedTuple

import numpy as np

from xpusim.devices import InvalidArgument
from xpusim.kernels.tiles.indices import added, as_mask, as_offsets, counting, scaled
from xpusim.kernels.tiles.memories import VERBS, Memory, Touch
from xpusim.kernels.tiles.patterns import Pattern
from xpusim.kernels.tiles.running import Running, current
from xpusim.kernels.tiles.values import Tile, common_shape, require_size
from xpusim.memory.dtypes import DType, Shape
from xpusim.memory.findings import Kind
from xpusim.sim.programs import Way


class Stray(NamedTuple):
    """An index that leaves its axis in some lane, which a mask may yet hide."""

    axis: int
    length: int
    pattern: Pattern | None
    base: int


class Pointers:
    """A tile of pointers into one buffer. As in C, adding to it is unchecked; its use is."""

    __slots__ = ("base", "memory", "pattern", "strays")
    __array_ufunc__ = None

    def __init__(
        self, memory: Memory, pattern: Pattern | None, base: int, strays: tuple[Stray, ...] = ()
    ) -> None:
        self.memory = memory
        self.pattern = pattern
        self.base = base
        self.strays = strays

    @property
    def dtype(self) -> DType:
        return self.memory.dtype

    def __add__(self, offsets: Any) -> "Pointers":
        if getattr(self.memory, "is_local", False):
            raise InvalidArgument("Local memory is each core's own; index it, as in buffer[:, i].")
        pattern, base = as_offsets(offsets)
        if self.pattern is not None:
            pattern = self.pattern if pattern is None else added(self.pattern, pattern)
        return Pointers(self.memory, pattern, self.base + base)

    __radd__ = __add__

    def __sub__(self, offsets: Any) -> "Pointers":
        return self.__add__(-offsets)

    def __getitem__(self, key: Any) -> Any:
        """New axes, as in `rows[:, None]`."""
        patterns = current().patterns
        values = np.zeros((), np.int64) if self.pattern is None else self.pattern.values
        pattern, start = patterns.of(np.asarray(values[key]))
        return Pointers(self.memory, pattern, self.base + start)

    def __repr__(self) -> str:
        offsets = self.base if self.pattern is None else self.pattern.values + self.base
        return f"'{self.memory.name}' + {offsets}"

    def touch(self, running: Running, mask: Any, way: Way) -> Touch:
        """The elements that are not masked out, less any that are out of bounds."""
        memory, pattern, masked = self.memory, self.pattern or _single(running), as_mask(mask)
        if masked is not None and masked.shape != pattern.shape:
            common_shape(pattern.shape, masked.shape)
        chosen = pattern.select(masked)
        start = self.base + chosen.low
        touch = Touch(memory, chosen, start)
        if self.strays or start < 0 or start + chosen.span > memory.size:
            return self._inside(running, touch, way) if chosen.count else Touch(memory, chosen, 0)
        return touch

    def _inside(self, running: Running, touch: Touch, way: Way) -> Touch:
        memory, chosen = self.memory, touch.chosen
        elements = chosen.offsets + touch.start
        outside, what = (elements < 0) | (elements >= memory.size), ""
        for axis, length, pattern, base in self.strays:
            values = np.broadcast_to(pattern.values if pattern else 0, chosen.shape)
            indices = values.reshape(-1)[chosen.positions] + base
            if (off := (indices < 0) | (indices >= length)).any():
                outside |= off
                what = what or (
                    f"'{memory.name}' at index {indices[off][0]:,} of axis {axis}, which has "
                    f"{length:,} elements"
                )
        if not outside.any():
            return touch
        what = what or f"{touch.describe(outside)}, which holds {memory.size:,}"
        kind = Kind.OUT_OF_BOUNDS_WRITE if way.writes else Kind.OUT_OF_BOUNDS_READ
        running.report(kind, f"{VERBS[way]} {what}", memory.allocation)
        kept = chosen.without(outside)
        kept.derived["strayed"] = chosen.positions[outside]
        return Touch(memory, kept, self.base + kept.low if kept.count else 0)


class Ref(Pointers):
    """A tensor, buffer or on-chip array: a pointer to its first element, that can also be indexed.

    `ref[i, j]` loads, `ref[i, j] = tile` stores, and `ref.at[i, j]` gives the pointers. An index
    is a number, a slice or a tile. Slices are not clamped, and no index counts from the end.
    """

    __slots__ = ("shape", "strides")

    def __init__(
        self, memory: Memory, base: int, shape: Shape, strides: Shape | None = None
    ) -> None:
        super().__init__(memory, None, base)
        self.shape = shape
        self.strides = strides or tuple(prod(shape[axis + 1 :]) for axis in range(len(shape)))

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def at(self) -> "_At":
        return _At(self)

    def __getitem__(self, key: Any) -> Tile:
        from xpusim.kernels.tiles.access import load

        return load(self.index(key))

    def __setitem__(self, key: Any, value: Any) -> None:
        from xpusim.kernels.tiles.access import store

        store(self.index(key), value)

    def __repr__(self) -> str:
        return f"Ref('{self.memory.name}', {self.dtype}{list(self.shape)})"

    def index(self, key: Any) -> Pointers:
        """Each slice gives an axis. The tiles broadcast together, in the place of the first."""
        parts = self._one_for_each_axis(key)
        offsets = [_along(part, length) for part, length in zip(parts, self.shape, strict=True)]
        layout = tuple(
            (pattern, isinstance(part, slice))
            for part, (pattern, _) in zip(parts, offsets, strict=True)
        )
        made, name = current().patterns.made, (layout, self.strides)
        if name not in made:
            made[name] = _arranged(layout, self.strides)
        whole, spread = made[name]
        base, strays = self.base, []
        for axis, ((_, first), pattern) in enumerate(zip(offsets, spread, strict=True)):
            base += first * self.strides[axis]
            low, high = (pattern.low, pattern.high) if pattern else (0, 0)
            if first + low < 0 or first + high >= self.shape[axis]:
                strays.append(Stray(axis, self.shape[axis], pattern, first))
        return Pointers(self.memory, whole, base, tuple(strays))

    def _one_for_each_axis(self, key: Any) -> list[Any]:
        parts = list(key) if isinstance(key, tuple) else [key]
        dots = next((i for i, part in enumerate(parts) if part is Ellipsis), None)
        spare = len(self.shape) - len(parts) + (dots is not None)
        if spare < 0 or any(part is None for part in parts):
            raise InvalidArgument(
                f"{self!r} takes at most {len(self.shape)} indices, none of them None; add axes to "
                "the tile after loading it."
            )
        where = slice(len(parts), None) if dots is None else slice(dots, dots + 1)
        parts[where] = [slice(None)] * spare
        is_every_core = parts and isinstance(parts[0], slice) and parts[0] == slice(None)
        if getattr(self.memory, "is_local", False) and not is_every_core:
            raise InvalidArgument(
                "The first axis of local memory is the cores, and each can reach only its own: "
                "index it with `:`, and mask out the cores that have nothing to do."
            )
        return parts


class _At(NamedTuple):
    ref: Ref

    def __getitem__(self, key: Any) -> Pointers:  # type: ignore[override]
        return self.ref.index(key)


def _single(running: Running) -> Pattern:
    patterns = running.patterns
    if "single" not in patterns.made:
        patterns.made["single"] = patterns.of(np.zeros((), np.int64))[0]
    found: Pattern = patterns.made["single"]
    return found


def _along(part: Any, length: int) -> tuple[Pattern | None, int]:
    if not isinstance(part, slice):
        return as_offsets(part)
    start, stop, step = (
        default if given is None else int(given)
        for given, default in ((part.start, 0), (part.stop, length), (part.step, 1))
    )
    if step < 1 or stop <= start:
        raise InvalidArgument(
            f"The slice {start}:{stop}:{step} is empty or runs backwards. No index counts from the "
            "end, and an index tile can run backwards."
        )
    return counting(0, -(-(stop - start) // step), step).pattern, start


def _arranged(
    layout: tuple[tuple[Pattern | None, bool], ...], strides: Shape
) -> tuple[Pattern | None, list[Pattern | None]]:
    """The offsets of the whole selection, and each axis's indices with the selection's rank."""
    together: Shape = ()
    for pattern, is_slice in layout:
        if pattern and not is_slice:
            together = common_shape(together, pattern.shape)
    shape: list[int] = []
    ends, tiles_end = [], None
    for pattern, is_slice in layout:
        if pattern and is_slice:
            shape += pattern.shape
        elif pattern and tiles_end is None:
            shape += together
            tiles_end = len(shape)
        ends.append(len(shape) if is_slice else tiles_end or 0)
    require_size(tuple(shape))
    patterns, whole, spread = current().patterns, None, list[Pattern | None]()
    for (pattern, _), end, stride in zip(layout, ends, strides, strict=True):
        if pattern:
            dims = (1,) * (end - len(pattern.shape)) + pattern.shape + (1,) * (len(shape) - end)
            pattern = patterns.of(pattern.values.reshape(dims))[0]
            term = scaled(pattern, stride)
            whole = added(whole, term) if whole else term
        spread.append(pattern)
    return whole, spread
