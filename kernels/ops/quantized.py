"""Operators from 8-bit levels to 8-bit levels, whose floats never reach memory.

Each tensor comes with one scale and one zero point, which may be left out if it is 0.
"""

from collections.abc import Callable, Sequence
from math import prod
from typing import Literal, NamedTuple

import numpy as np

from xpusim.devices import Context
from xpusim.kernels.dispatch import register
from xpusim.kernels.enforce import (
    checked_broadcast,
    conv_window,
    enforce,
    enforce_like,
    image_layout,
    too_small,
)
from xpusim.kernels.ops.general import EVERYWHERE
from xpusim.kernels.ops.movement import existing_axis
from xpusim.kernels.ops.products import checked_activation
from xpusim.memory import DType, Region, Tensor, float32, int8, uint8
from xpusim.memory.layouts import to_channels_first, to_channels_last
from xpusim.numerics import pooling, rows
from xpusim.numerics.activations import ACTIVATIONS, EXP_OPS
from xpusim.numerics.arrays import Array, Shape
from xpusim.numerics.integers import add_levels, dequantise, quantise_linear
from xpusim.sim.work import Reduction, Streaming, stride_along

_BYTES = (int8, uint8)
# A conversion and a multiply-add on the way in; those and a clamp at each end on the way out.
_DECODE_OPS, _ENCODE_OPS = 2, 4


class _Levels(NamedTuple):
    tensor: Tensor
    scale: Tensor
    zero_point: Tensor | None


@register("quantized_binary", EVERYWHERE, dtypes=_BYTES)
def quantized_binary(
    ctx: Context,
    x: Tensor,
    y: Tensor,
    x_scale: Tensor,
    y_scale: Tensor,
    scale: Tensor,
    x_zero_point: Tensor | None = None,
    y_zero_point: Tensor | None = None,
    zero_point: Tensor | None = None,
    *,
    function: Literal["add", "multiply"] = "add",
) -> Tensor:
    """The sum or the product of what x and y stand for, as levels of `scale` and `zero_point`."""
    enforce_like("y", y, x.dtype)
    out = _result(ctx, x, checked_broadcast("The shapes of x and y", x.shape, y.shape))
    work = Streaming(out.size, float32, 2 * _DECODE_OPS + 1 + _ENCODE_OPS)
    operands = {"x": _Levels(x, x_scale, x_zero_point), "y": _Levels(y, y_scale, y_zero_point)}
    formula = np.add if function == "add" else np.multiply
    return _submit(ctx, function, operands, _Levels(out, scale, zero_point), work, formula)


@register("quantized_activation", EVERYWHERE, dtypes=_BYTES)
def quantized_activation(
    ctx: Context,
    x: Tensor,
    x_scale: Tensor,
    scale: Tensor,
    x_zero_point: Tensor | None = None,
    zero_point: Tensor | None = None,
    *,
    activation: str = "identity",
    activation_params: Sequence[float] = (),
) -> Tensor:
    """An activation of what x stands for, as levels. `identity` only requantises it."""
    name = checked_activation(activation, activation_params, float32)
    out, parameters = _result(ctx, x, x.shape), tuple(activation_params)
    work = Streaming(out.size, x.dtype, 2)  # whatever it is, a look-up in a table of 256
    return _submit(
        ctx,
        name,
        {"x": _Levels(x, x_scale, x_zero_point)},
        _Levels(out, scale, zero_point),
        work,
        lambda x: ACTIVATIONS[name](x, *parameters),
    )


@register("quantized_softmax", EVERYWHERE, dtypes=_BYTES)
def quantized_softmax(
    ctx: Context,
    x: Tensor,
    x_scale: Tensor,
    scale: Tensor,
    x_zero_point: Tensor | None = None,
    zero_point: Tensor | None = None,
    *,
    axis: int = -1,
) -> Tensor:
    """The softmax of what x stands for, as levels."""
    axis, out = existing_axis(axis, x), _result(ctx, x, x.shape)
    length, ops = x.shape[axis], _DECODE_OPS + EXP_OPS + 4 + _ENCODE_OPS
    work = Reduction(x.size // max(1, length), length, x.dtype, ops, 3, stride_along(x.shape, axis))
    operands, result = {"x": _Levels(x, x_scale, x_zero_point)}, _Levels(out, scale, zero_point)
    return _submit(ctx, "softmax", operands, result, work, lambda x: rows.softmax(x, axis))


@register("quantized_avg_pool2d", EVERYWHERE, dtypes=_BYTES)
def quantized_avg_pool2d(
    ctx: Context,
    x: Tensor,
    x_scale: Tensor,
    scale: Tensor,
    x_zero_point: Tensor | None = None,
    zero_point: Tensor | None = None,
    *,
    kernel_size: Sequence[int] = (),
    strides: Sequence[int] = (1, 1),
    paddings: Sequence[int] = (0, 0),
    dilations: Sequence[int] = (1, 1),
    ceil_mode: bool = False,
    exclusive: bool = True,
    data_format: str = "NCHW",
) -> Tensor:
    """`pool2d`'s averages of what x stands for, as levels. Without `kernel_size` it is global."""
    last = image_layout(x, data_format).channels_last
    batch, channels, *image = to_channels_first(x.shape) if last else x.shape
    work: Reduction | Streaming
    size: Shape
    if kernel_size:
        window, size = conv_window(image, kernel_size, strides, paddings, dilations)
        size = window.ceiling_output(image) if ceil_mode else size
        enforce(min(size) > 0, too_small(image, window))
        ops = prod(kernel_size) + _DECODE_OPS + _ENCODE_OPS
        work = Streaming(batch * channels * prod(size), float32, ops)
    else:
        enforce(min(image) > 0, f"An empty {image} image has nothing to pool.")
        window, size = None, (1, 1)
        work = Reduction(batch * channels, prod(image), x.dtype, stride=channels if last else 1)

    def average(x: Array) -> Array:
        planes = np.moveaxis(x, 3, 1) if last else x
        if window is None:
            means = pooling.adaptive_pool(planes, size, average=True)
        else:
            means = pooling.average_pool(planes, window, size, exclusive)
        return np.moveaxis(means, 1, 3) if last else means

    shape = (batch, channels, *size)
    out = _result(ctx, x, to_channels_last(shape) if last else shape)
    operands = {"x": _Levels(x, x_scale, x_zero_point)}
    return _submit(ctx, "avg_pool2d", operands, _Levels(out, scale, zero_point), work, average)


def _result(ctx: Context, x: Tensor, shape: Shape) -> Tensor:
    return ctx.empty(shape, x.dtype, x.format if len(shape) == x.ndim else None, name="out")


def _submit(
    ctx: Context,
    name: str,
    operands: dict[str, _Levels],
    result: _Levels,
    work: Reduction | Streaming,
    formula: Callable[..., Array],
) -> Tensor:
    reads: dict[str, Tensor | Region | None] = {n: each.tensor for n, each in operands.items()}
    prefixed = {f"{n}_": each for n, each in operands.items()} | {"": result}
    for prefix, (tensor, scale, zero_point) in prefixed.items():
        reads[f"{prefix}scale"] = _single(f"{prefix}scale", scale, float32)
        reads[f"{prefix}zero_point"] = _single(f"{prefix}zero_point", zero_point, tensor.dtype)
    names = list(operands)

    def compute(out: Array, scale: Array, zero_point: Array | None, **arrays: Array) -> None:
        given = [(arrays[n], arrays[f"{n}_scale"], arrays[f"{n}_zero_point"]) for n in names]
        if formula is np.add:
            add_levels(given, scale, zero_point, out)
            return
        floats = [np.empty(levels.shape, np.float32) for levels, _, _ in given]
        for operand, each in zip(given, floats, strict=True):
            dequantise(*operand, each)
        quantise_linear(np.asarray(formula(*floats)), scale, zero_point, np.float32, out)

    if (out := result.tensor).size:
        ctx.submit(
            f"quantized_{name}", reads=reads, writes={"out": out}, work=work, compute=compute
        )
    return out


def _single(name: str, tensor: Tensor | None, dtype: DType) -> Region | None:
    if tensor is None:
        return None
    enforce_like(name, tensor, dtype)
    enforce(tensor.size == 1, f"{name} must be one value, not {list(tensor.shape)}.")
    return Region(tensor.buffer, ())
