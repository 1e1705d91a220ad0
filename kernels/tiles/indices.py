"""Tiles of indices and masks. Their arithmetic is remembered by pattern, and is free."""

from collections.abc import Callable
from typing import Any

import numpy as np

from xpusim.devices import InvalidArgument
from xpusim.kernels.tiles.patterns import Pattern
from xpusim.kernels.tiles.running import current
from xpusim.kernels.tiles.scalars import INT32_MAX, INT32_MIN, is_wide, report_overflow
from xpusim.kernels.tiles.values import (
    COMPARISONS,
    Operand,
    Tile,
    as_tile,
    common_shape,
    require_size,
)
from xpusim.memory.dtypes import Array, DType, DTypeLike, as_dtype, bool_, int32, int64

_MASK_LOGIC = (np.bitwise_and, np.bitwise_or, np.bitwise_xor)
_INEXACT = (np.true_divide, np.power)


class Index(Tile):
    """`pattern` plus `base`. It depends on no data, so an estimate has its values too."""

    __slots__ = ("base", "pattern")

    def __init__(self, pattern: Pattern, base: int, dtype: DType) -> None:
        if dtype is int32 and not INT32_MIN - pattern.low <= base <= INT32_MAX - pattern.high:
            report_overflow(base + (pattern.high if base + pattern.high > 0 else pattern.low))
            dtype = int64  # one finding, not a trail of stray accesses after it
        self.pattern = pattern
        self.base = base
        self.shape = pattern.shape
        self.dtype = dtype
        self.from_memory = False
        self.origin = None

    @property
    def values(self) -> Array:
        if self.dtype is bool_:
            return self.pattern.values
        return np.asarray(self.pattern.values + self.base, self.dtype.numpy)

    def combine(self, ufunc: np.ufunc, other: Operand, swapped: bool = False) -> Tile:
        if isinstance(other, int):
            pattern, base, wide = None, int(other), is_wide(other)
            is_mask = isinstance(other, bool)
        elif isinstance(other, Index):
            pattern, base, wide = other.pattern, other.base, other.dtype is int64
            is_mask = other.dtype is bool_
        else:
            return super().combine(ufunc, other, swapped)
        own = self.pattern
        if self.dtype is bool_ or is_mask or ufunc in _INEXACT:
            if self.dtype is bool_ and is_mask and ufunc in _MASK_LOGIC:
                return Index(_made(ufunc, own, 0, pattern, bool(base))[0], 0, bool_)
            return super().combine(ufunc, other, swapped)
        dtype = int64 if wide else self.dtype
        if ufunc is np.add:
            return Index(added(own, pattern) if pattern else own, self.base + base, dtype)
        if ufunc is np.multiply and pattern is None:
            return Index(scaled(own, base), self.base * base, dtype)
        if ufunc is np.subtract:
            difference = added(own, scaled(pattern, -1)) if pattern else own
            sign = -1 if swapped else 1
            return Index(scaled(difference, sign), sign * (self.base - base), dtype)
        if ufunc in COMPARISONS:
            # Every limit that lies beyond the pattern gives the same mask.
            low = own.low - (pattern.high if pattern else 0) - 1
            high = own.high - (pattern.low if pattern else 0) + 1
            limit = min(max(base - self.base, low), high)
            return Index(_made(ufunc, own, 0, pattern, limit)[0], 0, bool_)
        if (
            pattern is None
            and not swapped
            and ufunc in (np.floor_divide, np.remainder)
            and base > 0
        ):
            whole, rest = divmod(self.base, base)
            result, start = _made(ufunc, own, rest, None, base)
            return Index(result, start + whole * (ufunc is np.floor_divide), dtype)
        return Index(*_made(ufunc, own, self.base, pattern, base, swapped), dtype)

    def rearranged(self, move: Callable[[Array], Array]) -> Tile:
        moved = np.asarray(move(self.pattern.values))
        require_size(moved.shape)
        pattern, start = current().patterns.of(moved)
        return Index(pattern, self.base + start, self.dtype)

    def __getitem__(self, key: Any) -> Tile:
        if not (isinstance(key, tuple) and all(map(_is_new_or_whole_axis, key))):
            return super().__getitem__(key)
        name = ("axes", *[part is None for part in key])
        if (pattern := self.pattern.derived.get(name)) is None:
            pattern = self.pattern.derived[name] = current().patterns.of(self.pattern.values[key])[
                0
            ]
        return Index(pattern, self.base, self.dtype)

    def to(self, dtype: DTypeLike) -> Tile:
        element = as_dtype(dtype)
        if self.dtype is not bool_ and element in (int32, int64):
            return Index(self.pattern, self.base, element)
        return super().to(element)


def _is_new_or_whole_axis(part: object) -> bool:
    return part is None or (type(part) is slice and part.start is part.stop is part.step is None)


def counting(start: int, count: int, step: int = 1, dtype: DType = int32) -> Index:
    patterns = current().patterns
    if (pattern := patterns.made.get((count, step))) is None:
        require_size((count,))
        pattern = patterns.made[count, step] = patterns.of(np.arange(count) * step)[0]
    return Index(pattern, start, dtype)


def added(a: Pattern, b: Pattern) -> Pattern:
    if (found := a.derived.get(key := (np.add, b))) is None:
        common_shape(a.shape, b.shape)
        found = a.derived[key] = current().patterns.of(np.asarray(a.values + b.values))[0]
    assert isinstance(found, Pattern)
    return found


def scaled(pattern: Pattern, factor: int) -> Pattern:
    if factor == 1:
        return pattern
    if (found := pattern.derived.get(key := (np.multiply, factor))) is None:
        found = pattern.derived[key] = current().patterns.of(np.asarray(pattern.values * factor))[0]
    assert isinstance(found, Pattern)
    return found


def _made(
    ufunc: np.ufunc, a: Pattern, start: int, b: Pattern | None, other: int, swapped: bool = False
) -> tuple[Pattern, int]:
    """ufunc(a + start, b + other)."""
    if (found := a.derived.get(key := (ufunc, start, b, other, swapped))) is None:
        left = a.values + start if start else a.values
        right = other if b is None else b.values + other if other else b.values
        if b is not None:
            common_shape(a.shape, b.shape)
        result = ufunc(right, left) if swapped else ufunc(left, right)
        found = a.derived[key] = current().patterns.of(np.asarray(result))
    assert isinstance(found, tuple)
    return found


def as_offsets(value: Any) -> tuple[Pattern | None, int]:
    """What is added to a pointer, or indexes an axis: a pattern, unless it is one number."""
    if isinstance(value, (int, np.integer)):
        return None, int(value)
    tile = as_tile(value)
    if tile.dtype.is_float or tile.dtype is bool_:
        raise InvalidArgument(f"An index must be an integer, not {tile.dtype}; use .to(int32).")
    if isinstance(tile, Index):
        return tile.pattern, tile.base
    return current().patterns.of(tile.deciding("An address"))


def as_mask(value: Any) -> Pattern | None:
    if value is None:
        return None
    tile = as_tile(value)
    if tile.dtype is not bool_:
        raise InvalidArgument(f"A mask must be bool, as a comparison gives, not {tile.dtype}.")
    if isinstance(tile, Index):
        return tile.pattern
    return current().patterns.of(tile.deciding("A mask"))[0]
