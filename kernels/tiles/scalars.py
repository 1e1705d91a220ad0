"""Program ids: Python integers that know their width, so that an overflow is found."""

from collections.abc import Callable
from typing import Any

import numpy as np

from xpusim.kernels.tiles.values import as_tile
from xpusim.kernels.tiles.widths import INT32_MAX, INT32_MIN, SizedInt, report_overflow, wrapped
from xpusim.memory.dtypes import DTypeLike, as_dtype, int32, int64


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


class Int32(SizedInt):
    """An int32 scalar, whose arithmetic is checked for overflow."""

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
        element = as_dtype(dtype)
        if element is int64:
            return Int64(self)
        return _checked(int(self)) if element is int32 else as_tile(self).to(element)


class Int64(Int32):
    """An int64 scalar, which wraps."""

    __slots__ = ()
    dtype = int64
