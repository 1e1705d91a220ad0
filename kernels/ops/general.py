"""What the operators that every device has share: backends, types, operands and results."""

from math import gcd

from xpusim.devices import Context
from xpusim.kernels.registry import Backend
from xpusim.memory import DType, Layout, Region, Tensor
from xpusim.memory.dtypes import (
    ALL_DTYPES,
    bfloat16,
    bool_,
    float8_e4m3fn,
    float8_e5m2,
    float16,
    float32,
    float64,
    int8,
)
from xpusim.memory.layouts import to_channels_first
from xpusim.memory.strides import Strided
from xpusim.numerics.windows import Window
from xpusim.sim.costs.formulas import VECTOR_BYTES

EVERYWHERE = (Backend.GPU, Backend.XPU, Backend.CPU)
FLOATS = (float32, float16, bfloat16, float64)
NUMBERS = (*FLOATS, *(t for t in ALL_DTYPES if not t.is_float and t is not bool_))
ANY_TYPE = (*NUMBERS, bool_)
MOVABLE = (*ANY_TYPE, float8_e4m3fn, float8_e5m2)
FACTORS = (*FLOATS, int8)


def windowed(ctx: Context, x: Tensor, layout: Layout, window: Window) -> Region:
    """An image as a window reads it: a stride longer than the kernel leaves some of it unread."""
    _, channels, height, width = to_channels_first(x.shape) if layout.channels_last else x.shape
    whole_lines = layout.channels_last and channels * x.dtype.itemsize >= ctx.spec.gm.line
    return Region(x.buffer, x.shape, None, layout, window.coverage(height, width, whole_lines))


def has_whole_rows(view: Strided, itemsize: int) -> bool:
    """Whether its last axis is contiguous, and its rows start as aligned as a copy's would."""
    *outer, (length, step) = zip(view.shape, view.strides, strict=True)
    alignment = gcd(length * itemsize, VECTOR_BYTES)
    aligned = all(dim == 1 or pitch * itemsize % alignment == 0 for dim, pitch in outer)
    return aligned and (length == 1 or step == 1)


def result_like(ctx: Context, x: Tensor, dtype: DType | None = None) -> Tensor:
    """An unwritten `out` with the shape, stated layout and LoD of x."""
    out = ctx.empty(x.shape, dtype or x.dtype, x.format, name="out")
    out.lod = x.lod
    return out
