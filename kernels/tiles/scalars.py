"""Program ids: Python integers that know their width, so that an overflow is found."""

import operator
from collections.abc import Callable
from typing import Any

from xpusim.kernels.tiles.running import CURRENT
from xpusim.memory.dtypes import DTypeLike, as_dtype
from xpusim.memory.findings import Kind

INT32_MIN, INT32_MAX = -(2**31), 2**31 - 1


def report_overflow(value: int) -> None:
    if running := CURRENT.get():
        running.report(Kind.INT32_OVERFLOW, f"computes {value:,} as an int32, which cannot hold it")


def _keeping_width(formula: Callable[[int, int], int]) -> Callable[["Int32", Any], Any]:
    def method(self: "Int32", other: Any) -> Any:
        if not isinstance(other, int):
            return NotImplemented
        result = formula(int(self), int(other))
        if type(self) is Int64 or is_wide(other):
            return Int64(result)
        if not INT32_MIN <= result <= INT32_MAX:
            report_overflow(result)
            return Int64(result)  # one finding, not a trail of stray accesses after it
        return Int32(result)

    return method


class Int32(int):
    __slots__ = ()
    __add__ = __radd__ = _keeping_width(operator.add)
    __mul__ = __rmul__ = _keeping_width(operator.mul)
    __sub__ = _keeping_width(operator.sub)
    __rsub__ = _keeping_width(lambda a, b: b - a)
    __floordiv__ = _keeping_width(operator.floordiv)
    __mod__ = _keeping_width(operator.mod)
    __lshift__ = _keeping_width(operator.lshift)

    def to(self, dtype: DTypeLike) -> "Int32 | float":
        element = as_dtype(dtype)
        if element.is_float:
            return float(self)
        return Int64(self) if element.itemsize == 8 else Int32(self)


class Int64(Int32):
    __slots__ = ()


def is_wide(number: int) -> bool:
    """As in C, a plain number is 64 bits wide only if it must be."""
    return type(number) is Int64 or not INT32_MIN <= number <= INT32_MAX
