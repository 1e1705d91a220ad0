"""The element types that buffers can hold."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from xpusim.configs.errors import suggest
from xpusim.memory.errors import InvalidArgument
from xpusim.numerics.arrays import Array, Shape
from xpusim.numerics.narrow import pack, unpack


@dataclass(frozen=True, repr=False, eq=False)
class DType:
    """An element type. There is one object for each, so they compare and hash by identity.

    A packed type has several elements `per_byte`, and its `itemsize` is that of the byte.
    """

    name: str
    itemsize: int
    per_byte: int = 1

    @property
    def bits(self) -> int:
        return 8 * self.itemsize // self.per_byte

    def nbytes(self, elements: int) -> int:
        return -(-elements * self.itemsize // self.per_byte)

    def stored(self, values: Array) -> Array:
        """Values as a device holds them: those of a packed type as a vector of bytes."""
        return values if self.per_byte == 1 else pack(values, self.bits)

    def loaded(self, stored: Array, shape: Shape) -> Array:
        """The reverse of `stored`."""
        return stored if self.per_byte == 1 else unpack(stored, self.bits, self.numpy, shape)

    @cached_property
    def is_float(self) -> bool:
        return "float" in self.name

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        if self is bfloat16 or self in NARROW_DTYPES:
            import ml_dtypes  # only these need it

            extension: np.dtype[Any] = np.dtype(getattr(ml_dtypes, self.name))
            return extension
        return np.dtype(self.name)

    def __reduce__(self) -> tuple[object, tuple[str]]:
        return as_dtype, (self.name,)

    def __repr__(self) -> str:
        return self.name


float64 = DType("float64", 8)
float32 = DType("float32", 4)
float16 = DType("float16", 2)
bfloat16 = DType("bfloat16", 2)
int64 = DType("int64", 8)
int32 = DType("int32", 4)
int16 = DType("int16", 2)
int8 = DType("int8", 1)
uint64 = DType("uint64", 8)
uint32 = DType("uint32", 4)
uint16 = DType("uint16", 2)
uint8 = DType("uint8", 1)
bool_ = DType("bool", 1)
float8_e4m3fn = DType("float8_e4m3fn", 1)
float8_e5m2 = DType("float8_e5m2", 1)
float8_e8m0fnu = DType("float8_e8m0fnu", 1)
float4_e2m1fn = DType("float4_e2m1fn", 1, 2)
int4 = DType("int4", 1, 2)
uint4 = DType("uint4", 1, 2)

FLOAT8S = (float8_e4m3fn, float8_e5m2, DType("float8_e4m3fnuz", 1), DType("float8_e5m2fnuz", 1))
PACKED = (float4_e2m1fn, int4, uint4, DType("int2", 1, 4), DType("uint2", 1, 4))
# Tensors are stored in these, converted and multiplied, but other operators do not take them.
NARROW_DTYPES = (*FLOAT8S, float8_e8m0fnu, *PACKED)
FLOATS = (float64, float32, float16, bfloat16)
ALL_DTYPES = (*FLOATS, int64, int32, int16, int8, uint64, uint32, uint16, uint8, bool_)

DTypeLike: TypeAlias = DType | str | np.dtype[Any] | type

DTYPE_BY_NAME = {dtype.name: dtype for dtype in ALL_DTYPES}
# C's spellings: here `float` is float32, as in a kernel's source.
_ALIASES = {
    "double": float64,
    "float": float32,
    "single": float32,
    "half": float16,
    **{f"{short}{8 * t.itemsize}": t for t in (float64, float32, float16) for short in ("f", "fp")},
    # Not i8 and u8, which to NumPy are 8 bytes wide.
    **{f"{t.name[0]}{8 * t.itemsize}": t for t in (int64, int32, int16, uint64, uint32, uint16)},
    "bf16": bfloat16,
    "bfloat": bfloat16,
    "boolean": bool_,
    **{dtype.name: dtype for dtype in NARROW_DTYPES},
    **dict.fromkeys(("fp8", "float8", "e4m3"), float8_e4m3fn),
    "e5m2": float8_e5m2,
    **dict.fromkeys(("fp4", "float4", "e2m1"), float4_e2m1fn),
    "void16": bfloat16,  # NumPy has no name for it, and stores it as two raw bytes
}
_LIBRARIES = ("torch", "paddle", "np", "numpy", "tl")


def dtype_named(name: str) -> DType | None:
    """For a name in lower case, which may follow its library's, as in `torch.float16`."""
    library, _, rest = name.partition(".")
    if library in _LIBRARIES and rest != "float":  # whose width differs between them
        name = rest
    return DTYPE_BY_NAME.get(name) or _ALIASES.get(name)


def as_dtype(dtype: DTypeLike) -> DType:
    """The type for a name or a NumPy type of either byte order."""
    if isinstance(dtype, DType):
        return dtype
    name = dtype.strip().lower() if isinstance(dtype, str) else np.dtype(dtype).name
    found = dtype_named(name)
    if found is None:
        hint = (
            suggest(name, [each.name for each in (*ALL_DTYPES, *NARROW_DTYPES)])
            if isinstance(dtype, str)
            else f"Use {', '.join(DTYPE_BY_NAME)}."
        )
        raise InvalidArgument(f"Devices have no data type '{dtype}'. {hint}")
    return found
