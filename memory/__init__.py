"""Data types, layouts, buffers and tensors."""

from xpusim.memory.buffer import Buffer, Region
from xpusim.memory.dtypes import (
    DType,
    as_dtype,
    bfloat16,
    bool_,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    uint8,
    uint16,
    uint32,
    uint64,
)
from xpusim.memory.layouts import Layout, MemoryDesc
from xpusim.memory.tensor import SelectedRows, Tensor

__all__ = [
    "Buffer",
    "DType",
    "Layout",
    "MemoryDesc",
    "Region",
    "SelectedRows",
    "Tensor",
    "as_dtype",
    "bfloat16",
    "bool_",
    "float16",
    "float32",
    "float64",
    "int8",
    "int16",
    "int32",
    "int64",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
]
