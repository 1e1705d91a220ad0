"""Types of 8 bits or fewer: packing several to a byte, and rounding to the narrow floats."""

from math import prod
from typing import Any, Literal, TypeAlias

import numpy as np

from xpusim.numerics.arrays import Array, Shape

Rounding: TypeAlias = Literal["up", "down", "nearest"]
# The exponent's field in a float32 is also the whole of the type that has only an exponent.
_FRACTION_BITS, _NAN_EXPONENT = 23, 255


def pack(values: Array, bits: int) -> Array:
    """Bytes that hold the values in order, each byte's first in its lowest bits, as in ONNX."""
    per_byte, codes = 8 // bits, np.ravel(values).view(np.uint8) & (2**bits - 1)
    packed = np.zeros(-(-codes.size // per_byte), np.uint8)
    for place in range(per_byte):
        part = codes[place::per_byte]
        packed[: len(part)] |= part << (place * bits)
    return packed


def unpack(packed: Array, bits: int, dtype: np.dtype[Any], shape: Shape) -> Array:
    per_byte, packed = 8 // bits, np.ravel(packed).view(np.uint8)
    codes = np.empty((packed.size, per_byte), np.uint8)
    for place in range(per_byte):
        codes[:, place] = (packed >> (place * bits)) & (2**bits - 1)
    return codes.reshape(-1)[: prod(shape)].view(dtype).reshape(shape)


def widened(x: Array) -> Array:
    """A narrow type as float32 or int8, either of which holds it exactly. Any other as it is."""
    if x.itemsize != 1 or x.dtype.name in ("bool", "int8", "uint8"):
        return x
    wide = np.float32 if "float" in x.dtype.name else np.int8
    every: Array = np.arange(256, dtype=np.uint8).view(x.dtype).astype(wide)
    return np.asarray(every[x.view(np.uint8)])  # several times as fast as astype


def level_range(dtype: np.dtype[Any]) -> tuple[float, float]:
    import ml_dtypes  # slow to import

    limits = (ml_dtypes.finfo if "float" in dtype.name else ml_dtypes.iinfo)(dtype)
    return float(limits.min), float(limits.max)


def narrowed(
    x: Array, dtype: np.dtype[Any], saturate: bool = True, rounding: Rounding = "up"
) -> Array:
    """x in a narrow type. Integers wrap, and floats past its range `saturate` or become NaN.

    `rounding` is for float8_e8m0fnu, whose values are the powers of two.
    """
    x = widened(x)
    if "float" not in dtype.name:
        return x.astype(np.int64).astype(np.int8).astype(dtype)
    x = x.astype(np.float64 if x.itemsize > 4 else np.float32)
    if "e8m0" in dtype.name:
        return _power_of_two(x.astype(np.float32), saturate, rounding).view(dtype)
    with np.errstate(all="ignore"):
        return np.asarray(np.clip(x, *level_range(dtype)) if saturate else x).astype(dtype)


def _power_of_two(x: Array, saturate: bool, rounding: Rounding) -> Array:
    whole = 2**_FRACTION_BITS
    carry = {"up": whole - 1, "nearest": whole // 2, "down": 0}[rounding]
    exponent = (np.abs(x).view(np.uint32) + carry) >> _FRACTION_BITS
    exponent = np.minimum(exponent, _NAN_EXPONENT - saturate)
    return np.where(np.isnan(x), _NAN_EXPONENT, exponent).astype(np.uint8)
