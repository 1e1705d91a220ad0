"""Tiles of indices and masks. Their arithmetic is remembered by pattern, and is free."""

from collections.abc import Callable
from typing import Any

import numpy as np

from xpusim.devices import InvalidArgument
from xpusim.kernels.tiles.patterns import Pattern, Patterns
from xpusim.kernels.tiles.promotion import COMPARISONS, LOGIC
from xpusim.kernels.tiles.running import CURRENT, LaunchState, current, outlived
from xpusim.kernels.tiles.scalars import Int32, Int64
from xpusim.kernels.tiles.shapes import common_shape, require_size
from xpusim.kernels.tiles.values import Operand, Tile, as_tile, moved
from xpusim.kernels.tiles.widths import INT32_MAX, INT32_MIN, report_overflow
from xpusim.memory.dtypes import DType, DTypeLike, as_dtype, bool_, int32, int64
from xpusim.numerics.arrays import Array

_NARROW = (int, Int32)
_BY_VALUE = frozenset((np.true_divide, np.power, np.left_shift))
# Patterns are differences of int64s, and must not wrap.
_LARGEST = 2**61


class Index(Tile):
    """`pattern` plus `base`. It depends on no data, so an estimate has its values too."""

    __slots__ = ("base", "pattern")
    from_memory, origin = False, None

    def __init__(self, pattern: Pattern, base: int, dtype: DType, program: object) -> None:
        if dtype is int32 and not INT32_MIN - pattern.low <= base <= INT32_MAX - pattern.high:
            report_overflow(
                base + (pattern.high if base + pattern.high > INT32_MAX else pattern.low)
            )
            dtype = int64  # one finding, not a trail of stray accesses after it
        self.pattern = pattern
        self.base = base
        self.shape = pattern.shape
        self.dtype = dtype
        self.program = program

    @property
    def values(self) -> Array:
        if (running := CURRENT.get()) and running.program is not self.program:
            raise outlived("A tile")
        if self.dtype is bool_:
            return self.pattern.values
        return np.asarray(self.pattern.values + self.base, self.dtype.numpy)

    # An offset and a bound are in nearly every program, so these two skip most of `combine`.

    def __add__(self, other: Any) -> Any:
        if type(other) in _NARROW and self.dtype is int32 and INT32_MIN <= other <= INT32_MAX:
            return Index(self.pattern, self.base + int(other), int32, self.program)
        return super().__add__(other)

    __radd__ = __add__

    def __lt__(self, other: Any) -> Any:
        own = self.pattern
        if (
            type(other) is int
            and self.base + own.high < other
            and (found := own.derived.get("all"))
        ):
            return Index(found, 0, bool_, self.program)
        result = super().__lt__(other)
        if type(result) is Index and result.pattern.low and result.shape == own.shape:
            own.derived["all"] = result.pattern
        return result

    def combine(self, ufunc: np.ufunc, other: Operand, swapped: bool = False) -> Tile:
        own, program = self.pattern, self.program
        if isinstance(other, int):
            pattern, base = None, int(other)
            is_long = type(other) is Int64 or not INT32_MIN <= base <= INT32_MAX
            dtype = int64 if is_long else bool_ if type(other) is bool else int32
        elif isinstance(other, Index) and other.program is program:
            pattern, base, dtype = other.pattern, other.base, other.dtype
        else:
            return super().combine(ufunc, other, swapped)
        if ufunc is np.left_shift and pattern is None and not swapped and 0 <= base < 31:
            return self.combine(np.multiply, Int64(1 << base) if dtype is int64 else 1 << base)
        if dtype is not int32 or self.dtype is not int32 or ufunc in _BY_VALUE:
            if dtype is self.dtype is bool_ and ufunc in LOGIC:
                return Index(_made(ufunc, own, 0, pattern, bool(base))[0], 0, bool_, program)
            a, b = _magnitude(own, self.base), _magnitude(pattern, base)
            is_huge = max(a, b, a * b * (ufunc is np.multiply)) > _LARGEST
            if bool_ in (dtype, self.dtype) or ufunc in _BY_VALUE or is_huge:
                return super().combine(ufunc, other, swapped)
            dtype = int64
        if ufunc is np.add:
            return Index(added(own, pattern) if pattern else own, self.base + base, dtype, program)
        if ufunc in COMPARISONS:
            # Every limit that lies beyond the pattern gives the same mask.
            low, high = own.low - 1, own.high + 1
            if pattern:
                low, high = low - pattern.high, high - pattern.low
            limit = base - self.base
            limit = high if limit > high else low if limit < low else limit
            return Index(_made(ufunc, own, 0, pattern, limit, swapped)[0], 0, bool_, program)
        if ufunc is np.multiply and pattern is None:
            return Index(scaled(own, base), self.base * base, dtype, program)
        if ufunc is np.subtract:
            difference = added(own, scaled(pattern, -1)) if pattern else own
            sign = -1 if swapped else 1
            return Index(scaled(difference, sign), sign * (self.base - base), dtype, program)
        if ufunc in (np.floor_divide, np.remainder) and not (pattern or swapped) and base > 0:
            whole, rest = divmod(self.base, base)
            if rest + own.low >= 0 and rest + own.high < base:  # all lanes have one quotient
                if ufunc is np.remainder:
                    return Index(own, rest, dtype, program)
                return Index(scaled(own, 0), whole, dtype, program)
            result, start = _made(ufunc, own, rest, None, base)
            return Index(result, start + whole * (ufunc is np.floor_divide), dtype, program)
        return Index(*_made(ufunc, own, self.base, pattern, base, swapped), dtype, program)

    def rearranged(self, move: Callable[[Array], Array]) -> Tile:
        if (running := CURRENT.get()) is None:  # in a post-mortem
            return super().rearranged(move)
        pattern, start = running.patterns.of(moved(self.pattern.values, move))
        return Index(pattern, self.base + start, self.dtype, self.program)

    def __getitem__(self, key: Any) -> Tile:
        if type(key) is not tuple or CURRENT.get() is None:
            return super().__getitem__(key)
        name = "axes "  # a letter for each, new or whole
        for part in key:
            if part is None:
                name += "n"
            elif type(part) is slice and part.start is part.stop is part.step is None:
                name += "w"
            else:
                return super().__getitem__(key)
        if (pattern := self.pattern.derived.get(name)) is None:
            values = np.asarray(self.pattern.values[key])
            pattern = self.pattern.derived[name] = current().patterns.of(values)[0]
        return Index(pattern, self.base, self.dtype, self.program)

    def to(self, dtype: DTypeLike) -> Tile:
        element = as_dtype(dtype)
        if self.dtype is not bool_ and element in (int32, int64):
            return Index(self.pattern, self.base, element, self.program)
        return super().to(element)


def _magnitude(pattern: Pattern | None, base: int) -> int:
    return abs(base) + (pattern.high - pattern.low if pattern else 0)


def counting(patterns: Patterns, count: int, step: int = 1) -> Pattern:
    found: Pattern | None = patterns.made.get((count, step))
    if found is None:
        require_size((count,))
        found = patterns.made[count, step] = patterns.of(np.arange(count) * step)[0]
    return found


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
    if type(value) is Index and value.dtype is not bool_ and value.shape:
        if value.program is not (CURRENT.get() or current()).program:
            raise outlived("A tile")
        return value.pattern, value.base
    if isinstance(value, (int, np.integer)):
        return None, int(value)
    tile = as_tile(value)
    if tile.dtype.is_float or tile.dtype is bool_:
        raise InvalidArgument(
            f"An index must be an integer, not {tile.dtype}. Divide with //, convert with "
            ".to(tiles.int32), and give a mask to load or store."
        )
    values = tile.deciding("An address")
    return current().patterns.of(values) if tile.shape else (None, int(values))


def as_mask(running: LaunchState, value: Any) -> Pattern:
    tile = as_tile(value)
    if tile.dtype is not bool_:
        raise InvalidArgument(
            f"A mask must be bool, as a comparison gives, not {tile.dtype}. To negate a "
            "comparison of plain numbers, use `not`, since ~True is -2."
        )
    return running.patterns.of(tile.deciding("A mask"))[0]


def as_integer(value: Any, what: str) -> int:
    try:
        return int(value.__index__())
    except AttributeError:
        raise InvalidArgument(f"{what} must be an integer, not {value!r}.") from None
