"""The type that two operands have in common."""

from typing import TypeAlias

import numpy as np

from xpusim.devices import InvalidArgument
from xpusim.kernels.tiles.widths import SizedInt, is_wide
from xpusim.memory.dtypes import DType, bool_, float32, int32, int64

Number: TypeAlias = bool | int | float

COMPARISONS = frozenset(
    (np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal)
)
LOGIC = frozenset((np.bitwise_and, np.bitwise_or, np.bitwise_xor))
_ON_BITS = LOGIC | {np.left_shift, np.right_shift}
_ON_MASKS = LOGIC | COMPARISONS | {np.maximum, np.minimum}


def type_of(number: Number) -> DType:
    if isinstance(number, bool):
        return bool_
    return float32 if isinstance(number, float) else int64 if is_wide(number) else int32


def common_type(own: DType, other: DType | Number) -> DType:
    """A plain number takes the other's type if that can hold it. The rest is as in C."""
    if not isinstance(other, DType):
        if own.is_float or (not isinstance(other, float | SizedInt) and _holds(own, other)):
            return own
        other = type_of(other)
    if own is other:
        return own
    if own.is_float != other.is_float:
        return own if own.is_float else other
    if own.is_float and own.itemsize == other.itemsize:
        return float32
    return max(own, other, key=lambda each: (each is not bool_, each.itemsize, "u" in each.name))


def operating_type(ufunc: np.ufunc, own: DType, other: DType | Number) -> DType:
    """The type that an operator converts its operands to."""
    dtype = common_type(own, other)
    if dtype.is_float:
        if ufunc in _ON_BITS:
            raise InvalidArgument(
                f"&, |, ^, ~ and shifts take integers and masks, not {dtype}. Comparisons need "
                "brackets, as in (x > 0) & (x < 1)."
            )
        return dtype
    if ufunc is np.true_divide:
        return float32
    return int32 if dtype is bool_ and ufunc not in _ON_MASKS else dtype


def _holds(dtype: DType, number: int) -> bool:
    if dtype is bool_:
        return isinstance(number, bool)
    bits = 8 * dtype.itemsize
    low = 0 if "u" in dtype.name else -(1 << bits - 1)
    return low <= number < low + (1 << bits)
