"""A linear layer with narrow weights, and the symmetric quantisation that feeds one."""

from collections.abc import Sequence
from math import prod
from typing import Literal

import numpy as np

from xpusim.devices import Context
from xpusim.kernels.dispatch import register
from xpusim.kernels.enforce import enforce, enforce_rank
from xpusim.kernels.ops.fused import DEQUANTISE, Chain, Step, run_chain
from xpusim.kernels.ops.general import EVERYWHERE, FLOATS, result_like
from xpusim.kernels.ops.quantize_linear import QUANTISE_OPS
from xpusim.memory import Tensor, as_dtype
from xpusim.memory.dtypes import (
    DTypeLike,
    float4_e2m1fn,
    float8_e4m3fn,
    float8_e5m2,
    float16,
    float32,
    int4,
    int8,
)
from xpusim.numerics.arrays import Array
from xpusim.numerics.integers import quantise_symmetric
from xpusim.sim import Reduction, Streaming
from xpusim.sim.work import BlockQuantising, RowQuantising

_SYMMETRIC = (int8, int4, float8_e4m3fn, float8_e5m2, float4_e2m1fn)


@register("quantise_symmetric", EVERYWHERE, dtypes=FLOATS, outputs=["out", "scale"])
def quantise(
    ctx: Context,
    x: Tensor,
    *,
    dtype: DTypeLike = "int8",
    per: Literal["tensor", "row", "block"] = "row",
    block_size: int = 128,
) -> tuple[Tensor, Tensor]:
    """Levels of `dtype`, and the scales that take the largest magnitudes to its largest level.

    There is one scale for each row along the last axis, or for each block of a row. One scale for
    the whole tensor is costed as if calibration had fixed it, with no search for the largest value.
    """
    levels = as_dtype(dtype)
    enforce(levels in _SYMMETRIC, f"dtype must be one of {list(_SYMMETRIC)}, not {levels}.")
    enforce(x.ndim or per == "tensor", "x is 0-d, so it has no rows; use per=tensor.")
    enforce(block_size > 0, f"block_size must be positive, not {block_size}.")
    shape: tuple[int, ...] = ()
    length, rows = x.size, prod(x.shape[:-1])
    if per != "tensor":
        length = x.shape[-1] if per == "row" else block_size
        shape = x.shape[:-1] if per == "row" else (*x.shape[:-1], -(-x.shape[-1] // length))
    out, scale = result_like(ctx, x, levels), ctx.empty(shape, float32, name="scale")

    def compute(x: Array, out: Array, scale: Array) -> None:
        matrix = x.reshape(1, -1) if per == "tensor" else x.reshape(rows, -1)
        found, scales = quantise_symmetric(matrix, levels.numpy, max(1, length))
        np.copyto(out, levels.stored(found).reshape(out.shape))
        scale[...] = scales.reshape(scale.shape) if matrix.size else 1

    work: Reduction | Streaming = Streaming(x.size, float32, QUANTISE_OPS)
    if per == "row" and x.size:
        work = RowQuantising(rows, length, x.dtype, QUANTISE_OPS + 2, passes=2, levels=levels)
    elif per == "block":
        work = BlockQuantising(x.size, float32, QUANTISE_OPS + 2, levels=levels, block=length)
    writes = {"out": out, "scale": scale}
    ctx.submit("quantise", reads={"x": x}, writes=writes, work=work, compute=compute)
    return out, scale


@register("quantised_linear", EVERYWHERE, dtypes=[*FLOATS, *_SYMMETRIC])
def quantised_linear(
    ctx: Context,
    x: Tensor,
    weight: Tensor,
    weight_scale: Tensor,
    x_scale: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    block_size: int = 0,
    dtype: DTypeLike | None = None,
    activation: str = "identity",
    activation_params: Sequence[float] = (),
) -> Tensor:
    """activation(x @ weight.T + bias), for a narrow weight [out, in] and x [rows, in].

    x is a float, or is narrow and has `x_scale`. A scale is one value, a vector with one for each
    row, or a matrix with one for each `block_size` of a row. The result is of `dtype`, which by
    default is a float x's type or float16.
    """
    enforce_rank("x", x, "rows, in")
    enforce_rank("weight", weight, "out, in")
    enforce(
        (x.dtype in FLOATS) == (x_scale is None),
        f"x is {x.dtype}; give x_scale with a narrow x, and only then.",
    )
    result = as_dtype(dtype or (float16 if x_scale else x.dtype))
    enforce(x_scale or result is x.dtype, f"A float x gives its own type, {x.dtype}, not {result}.")
    inputs = [x, weight, weight_scale, *filter(None, (x_scale, bias))]

    def widening(levels: int, scale: int) -> Step:
        in_blocks = inputs[scale].ndim == 2
        attrs = {"axis": int(in_blocks), "block_size": block_size * in_blocks, "dtype": result.name}
        return Step(DEQUANTISE, (levels, scale), tuple(attrs.items()))

    steps, first = [widening(1, 2), *([widening(0, 3)] if x_scale else [])], len(inputs)
    operands = first + 1 if x_scale else 0, first, first - 1 if bias else None
    attrs = {"activation": activation, "activation_params": tuple(activation_params)}
    steps.append(Step("linear", operands, (("transpose_weight", True), *attrs.items())))
    return run_chain(ctx, inputs, Chain(tuple(steps)))[0]
