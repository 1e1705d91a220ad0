"""The widths of a kernel's integers, and the overflow of an int32."""

import numpy as np

from xpusim.kernels.tiles.running import CURRENT
from xpusim.memory.dtypes import DType, int32, int64
from xpusim.memory.findings import Kind
from xpusim.numerics.arrays import Array

INT32_MIN, INT32_MAX = -(2**31), 2**31 - 1


class SizedInt(int):
    """A Python integer that has a type of its own, as a program id does."""

    __slots__ = ()
    dtype: DType


def is_wide(number: int) -> bool:
    """As in C, a plain number is 64 bits wide only if it must be."""
    if isinstance(number, SizedInt) and number.dtype is int64:
        return True
    return not INT32_MIN <= number <= INT32_MAX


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
