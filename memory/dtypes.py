"""The element types that buffers can hold."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from xpusim.configs.errors import suggest
from xpusim.memory.errors import InvalidArgument


@dataclass(frozen=True, repr=False, eq=False)
class DType:
    """An element type. There is one object for each, so they compare and hash by identity."""

    name: str
    itemsize: int

    @cached_property
    def is_float(self) -> bool:
        return "float" in self.name

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        if self.name == "bfloat16":
            import ml_dtypes  # only bfloat16 needs it

            extension: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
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
            suggest(name, DTYPE_BY_NAME)
            if isinstance(dtype, str)
            else f"Use {', '.join(DTYPE_BY_NAME)}."
        )
        raise InvalidArgument(f"Devices have no data type '{dtype}'. {hint}")
    return found
