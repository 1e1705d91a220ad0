"""A kernel's arguments and on-chip arrays, which are indexed by axis."""

from math import prod
from typing import Any, NamedTuple

from xpusim.devices import InvalidArgument
from xpusim.kernels.tiles.access import load, store
from xpusim.kernels.tiles.indices import added, as_integer, as_offsets, counting, scaled
from xpusim.kernels.tiles.memories import ElementAccess, Memory
from xpusim.kernels.tiles.patterns import Pattern, Patterns
from xpusim.kernels.tiles.pointers import Pointers, Stray
from xpusim.kernels.tiles.running import LaunchState, current
from xpusim.kernels.tiles.shapes import common_shape, require_size
from xpusim.kernels.tiles.values import Tile
from xpusim.numerics.arrays import Shape
from xpusim.sim.programs import AccessKind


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
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def at(self) -> "_At":
        return _At(self)

    def __getitem__(self, key: Any) -> Tile:
        return load(self.index(key))

    def __setitem__(self, key: Any, value: Any) -> None:
        store(self.index(key), value)

    def __repr__(self) -> str:
        return f"Ref('{self.memory.name}', {self.dtype}{list(self.shape)})"

    def touch(self, running: LaunchState, mask: Any, access_kind: AccessKind) -> ElementAccess:
        """On chip or in a copy it stands for all of itself, and otherwise for its first element."""
        if access_kind.is_copy or self.memory.allocation is None:
            return self.index(...).touch(running, mask, access_kind)
        return super().touch(running, mask, access_kind)

    def index(self, key: Any) -> Pointers:
        """Each slice gives an axis. The tiles broadcast together, in the place of the first."""
        if self.strides == (1,) and isinstance(key, (Tile, int)):  # the commonest case, briefly
            pattern, first = as_offsets(key)
            strays = _strays(0, self.shape[0], pattern, first)
            return Pointers(self.memory, pattern, self.base + first, strays)
        parts = self._one_for_each_axis(key)
        patterns = current().patterns
        offsets = [
            _along(patterns, part, length) for part, length in zip(parts, self.shape, strict=True)
        ]
        layout = tuple(
            (pattern, isinstance(part, slice))
            for part, (pattern, _) in zip(parts, offsets, strict=True)
        )
        made, name = patterns.made, (layout, self.strides)
        if (arranged := made.get(name)) is None:
            arranged = made[name] = _arranged(layout, self.strides)
        whole, spread = arranged
        base, strays = self.base, ()
        for axis, ((_, first), pattern) in enumerate(zip(offsets, spread, strict=True)):
            base += first * self.strides[axis]
            strays += _strays(axis, self.shape[axis], pattern, first)
        return Pointers(self.memory, whole, base, strays)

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
        if self.memory.is_local and not is_every_core:
            raise InvalidArgument(
                "The first axis of local memory is the cores, and each can reach only its own: "
                "index it with `:`, and mask out the cores that have nothing to do."
            )
        return parts


class _At(NamedTuple):
    ref: Ref

    def __getitem__(self, key: Any) -> Pointers:  # type: ignore[override]
        return self.ref.index(key)


def _strays(axis: int, length: int, pattern: Pattern | None, first: int) -> tuple[Stray, ...]:
    low, high = (first + pattern.low, first + pattern.high) if pattern else (first, first)
    return () if low >= 0 and high < length else (Stray(axis, length, pattern, first),)


def _along(patterns: Patterns, part: Any, length: int) -> tuple[Pattern | None, int]:
    if not isinstance(part, slice):
        return as_offsets(part)
    start, stop, step = (
        default if given is None else as_integer(given, "A slice's bound")
        for given, default in ((part.start, 0), (part.stop, length), (part.step, 1))
    )
    if step < 1 or stop <= start:
        raise InvalidArgument(
            f"The slice {start}:{stop}:{step} is empty or runs backwards. No index counts from the "
            "end, and an index tile can run backwards."
        )
    return counting(patterns, -(-(stop - start) // step), step), start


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
