"""Program ids: Python integers that know their width, so that an overflow is found."""

from collections.abc import Callable
from typing import Any

import numpy as np

from xpusim.kernels.tiles.running import CURRENT
from xpusim.memory.dtypes import DType, DTypeLike, as_dtype, int32, int64
from xpusim.memory.findings import Kind
from xpusim.numerics.arrays import Array

INT32_MIN, INT32_MAX = -(2**31), 2**31 - 1


def report_overflow(value: int) -> None:
    if running := CURRENT.get():
        running.report(Kind.INT32_OVERFLOW, f"computes {value:,} as an int32, which cannot hold it")


def wrapped(number: int) -> int:
    """Its low 64 bits, with a sign."""
    return (int(number) + 2**63) % 2**64 - 2**63


def narrowed(wide: Array) -> tuple[Array, DType]:
    """int64s as int32s, unless that overflows: then it is reported, and they stay right."""
    for extreme in (wide.item(),) if wide.size == 1 else (int(wide.max()), int(wide.min())):
        if not INT32_MIN <= extreme <= INT32_MAX:
            report_overflow(extreme)
            return wide, int64
    return wide.astype(np.int32), int32


def _checked(number: int) -> "Int32":
    if INT32_MIN <= number <= INT32_MAX:
        return Int32(number)
    report_overflow(number)
    return Int64(wrapped(number))  # one finding, not a trail of stray accesses after it


def _keeping_width(formula: Callable[[int, int], Any]) -> Callable[["Int32", Any], Any]:
    def method(self: "Int32", other: Any) -> Any:
        if not isinstance(other, int):
            return method(self, int(other)) if isinstance(other, np.integer) else NotImplemented
        result = formula(self, other)
        if type(self) is Int64 or type(other) is Int64 or not INT32_MIN <= other <= INT32_MAX:
            return Int64(wrapped(result))
        return Int32(result) if INT32_MIN <= result <= INT32_MAX else _checked(result)

    return method


class Int32(int):
    __slots__ = ()
    dtype = int32

    __add__ = __radd__ = _keeping_width(int.__add__)
    __mul__ = __rmul__ = _keeping_width(int.__mul__)
    __and__ = __rand__ = _keeping_width(int.__and__)
    __or__ = __ror__ = _keeping_width(int.__or__)
    __xor__ = __rxor__ = _keeping_width(int.__xor__)
    __sub__, __rsub__ = _keeping_width(int.__sub__), _keeping_width(int.__rsub__)
    __mod__, __rmod__ = _keeping_width(int.__mod__), _keeping_width(int.__rmod__)
    __floordiv__ = _keeping_width(int.__floordiv__)
    __rfloordiv__ = _keeping_width(int.__rfloordiv__)
    __lshift__, __rlshift__ = _keeping_width(int.__lshift__), _keeping_width(int.__rlshift__)
    __rshift__, __rrshift__ = _keeping_width(int.__rshift__), _keeping_width(int.__rrshift__)

    def __neg__(self) -> Any:
        return 0 - self

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def to(self, dtype: DTypeLike) -> Any:
        """Any type but int32 and int64 gives a tile of one element."""
        from xpusim.kernels.tiles.values import as_tile

        element = as_dtype(dtype)
        if element is int64:
            return Int64(self)
        return _checked(int(self)) if element is int32 else as_tile(self).to(element)


class Int64(Int32):
    __slots__ = ()
    dtype = int64


def is_wide(number: int) -> bool:
    """As in C, a plain number is 64 bits wide only if it must be."""
    return type(number) is Int64 or not INT32_MIN <= number <= INT32_MAX
