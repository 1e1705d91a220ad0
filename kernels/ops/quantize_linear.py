"""Linear quantisation: an integer q stands for (q - zero_point) * scale."""

from collections.abc import Callable, Sequence
from math import prod

import numpy as np

from xpusim.devices import Context
from xpusim.devices.checks.scaling import check_quantised
from xpusim.kernels.dispatch import register
from xpusim.kernels.enforce import checked_axis, enforce, enforce_like
from xpusim.kernels.ops.general import EVERYWHERE, FLOATS, result_like
from xpusim.memory import Tensor, as_dtype
from xpusim.memory.dtypes import (
    FLOAT8S,
    PACKED,
    DTypeLike,
    float32,
    int8,
    int16,
    int32,
    uint8,
    uint16,
)
from xpusim.numerics.activations import SPECIAL_OPS
from xpusim.numerics.arrays import Array
from xpusim.numerics.halves import widen
from xpusim.numerics.integers import dequantise, quantise_linear, range_parameters
from xpusim.numerics.narrow import widened
from xpusim.sim import Reduction, Streaming

_LEVELS = (int8, uint8, int16, uint16, int32, *FLOAT8S, *PACKED)
# A division, a rounding, the zero point and a clamp at each end.
QUANTISE_OPS = 1 + SPECIAL_OPS + 4


@register("quantize_linear", EVERYWHERE, dtypes=[*FLOATS, int32])
def quantize_linear(
    ctx: Context,
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    dtype: DTypeLike | None = None,
    precision: DTypeLike = "float32",
    saturate: bool = True,
) -> Tensor:
    """round(x / scale) + zero_point, half to even, saturated to its type, `dtype` or uint8.

    The scale is one value, one for each entry of `axis`, or with `block_size` one for each block
    along it. `precision` is the type in which x is divided. A narrow float's levels are its own
    values, and with `saturate` off those past its range become infinite or NaN.
    """
    levels = as_dtype(dtype) if dtype else zero_point.dtype if zero_point else uint8
    division = as_dtype(precision)
    enforce(levels in _LEVELS, f"The result must be one of {list(_LEVELS)}, not {levels}.")
    enforce(division.is_float, f"precision must be a float type, not {division}.")
    enforce_like("zero_point", zero_point, levels)
    spread = _spreader(x, scale, zero_point, axis, block_size)
    out = result_like(ctx, x, levels)

    def compute(x: Array, scale: Array, zero_point: Array | None, out: Array) -> None:
        found = out if levels.per_byte == 1 else np.empty(x.shape, levels.numpy)
        zero = None if zero_point is None else spread(zero_point)
        quantise_linear(x, spread(scale), zero, division.numpy, found, saturate)
        if found is not out:
            np.copyto(out, levels.stored(found))

    _stream(ctx, "quantize_linear", x, scale, zero_point, out, QUANTISE_OPS, compute)
    return out


@register("dequantize_linear", EVERYWHERE, dtypes=_LEVELS)
def dequantize_linear(
    ctx: Context,
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    dtype: DTypeLike | None = None,
    table: Sequence[float] = (),
) -> Tensor:
    """(x - zero_point) * scale, as `dtype` or the scale's type. See `quantize_linear`.

    With a `table`, each level stands for its entry there.
    """
    if zero_point and zero_point.dtype not in FLOATS:
        enforce_like("zero_point", zero_point, x.dtype)
    enforce(
        not table or (x.dtype.name[0] == "u" and len(table) == 2**x.dtype.bits),
        f"A table needs unsigned levels and an entry for each, not {len(table)} for {x.dtype}.",
    )
    spread = _spreader(x, scale, zero_point, axis, block_size)
    floats = as_dtype(dtype or scale.dtype)
    enforce(floats in FLOATS, f"dtype must be a float of 16 bits or more, not {floats}.")
    out = result_like(ctx, x, floats)

    def compute(x: Array, scale: Array, zero_point: Array | None, out: Array) -> None:
        x = np.array(table, np.float32)[widened(x)] if table else x
        dequantise(x, spread(scale), None if zero_point is None else spread(zero_point), out)

    _stream(ctx, "dequantize_linear", x, scale, zero_point, out, 3, compute)
    return out


@register(
    "dynamic_quantize_linear", EVERYWHERE, dtypes=FLOATS, outputs=["out", "scale", "zero_point"]
)
def dynamic_quantize_linear(ctx: Context, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """x as uint8, with the scale and zero point that spread its range, and 0, over 0 to 255."""
    scale = ctx.empty((), float32, name="scale")
    zero_point = ctx.empty((), uint8, name="zero_point")

    def compute(x: Array, scale: Array, zero_point: Array) -> None:
        wide = widen(x)
        range_parameters(wide, scale, zero_point)
        check_quantised("x", wide, float(scale), 0.5, "Remove or clip that value first.")

    ctx.submit(
        "find_range",
        reads={"x": x},
        writes={"scale": scale, "zero_point": zero_point},
        work=Reduction(1, x.size, x.dtype, 2),
        compute=compute,
    )
    return quantize_linear(ctx, x, scale, zero_point), scale, zero_point


def _spreader(
    x: Tensor, scale: Tensor, zero_point: Tensor | None, axis: int, block_size: int
) -> Callable[[Array], Array]:
    """What makes the scale, or the zero point, broadcast to x."""
    enforce(scale.dtype.is_float, f"scale must be a float, not {scale.dtype}.")
    enforce(block_size >= 0, f"block_size must not be negative: {block_size}.")
    if zero_point and not zero_point.size == scale.size == 1:
        enforce_like("zero_point", zero_point, zero_point.dtype, scale.shape, "that of scale")
    if scale.size == 1:
        return lambda values: values.reshape(())
    axis = checked_axis("axis", axis, x)
    length, inner = prod(x.shape[axis : axis + 1]), x.shape[axis + 1 :]
    if not block_size:
        enforce_like("scale", scale, scale.dtype, (length,), f"axis {axis} of x; or one value")
        return lambda values: values.reshape(length, *[1] * len(inner))
    blocks = (*x.shape[:axis], -(-length // block_size), *inner)
    squares = (*x.shape[:-2], *(-(-dim // block_size) for dim in x.shape[-2:]))
    if x.ndim >= 2 and scale.shape == squares != blocks:
        rows, columns = (np.arange(dim) // block_size for dim in x.shape[-2:])
        return lambda values: values.take(rows, -2).take(columns, -1)
    enforce_like("scale", scale, scale.dtype, blocks, f"x in blocks of {block_size}")
    return lambda values: values.take(np.arange(length) // block_size, axis)


def _stream(
    ctx: Context,
    name: str,
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None,
    out: Tensor,
    ops: int,
    compute: Callable[..., None],
) -> None:
    reads = {"x": x, "scale": scale, "zero_point": zero_point}
    kinds = {key: (each.dtype, each.shape) for key, each in reads.items() if each}

    def on_values(out: Array, **arrays: Array) -> None:
        loaded = {key: dtype.loaded(arrays[key], shape) for key, (dtype, shape) in kinds.items()}
        compute(out=out, **arrays | loaded)

    if out.size:
        ctx.submit(
            name,
            reads=reads,
            writes={"out": out},
            work=Streaming(x.size, float32, ops),
            compute=on_values,
            elementwise=True,
        )
