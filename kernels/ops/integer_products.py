"""Exact products of integers with zero points, requantised in the same launch if need be."""

from collections.abc import Sequence
from functools import partial
from math import prod

from xpusim.devices import Context
from xpusim.kernels.dispatch import register
from xpusim.kernels.enforce import (
    checked_broadcast,
    conv_window,
    enforce,
    enforce_like,
    enforce_rank,
    image_layout,
)
from xpusim.kernels.ops.general import EVERYWHERE, windowed
from xpusim.memory import DType, Region, Tensor
from xpusim.memory.dtypes import float32, int8, int32, int64, uint8, uint32, uint64
from xpusim.numerics.arrays import Array, Shape
from xpusim.numerics.convolution import convolve_nchw
from xpusim.numerics.integers import exact_sums, requantise, rescale
from xpusim.numerics.products import Contraction, matrix_product
from xpusim.sim import Convolution, Gemm, Streaming

_BYTES = (int8, uint8)


@register("integer_matmul", EVERYWHERE, dtypes=[*_BYTES, int32, uint32, int64, uint64])
def integer_matmul(
    ctx: Context,
    x: Tensor,
    y: Tensor,
    x_zero_point: Tensor | None = None,
    y_zero_point: Tensor | None = None,
    scale: Tensor | None = None,
    zero_point: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    transpose_y: bool = False,
) -> Tensor:
    """(x - x_zero_point) @ (y - y_zero_point), for matrices whose other axes broadcast.

    8-bit operands give int32, or with `scale` and `zero_point` round(sums * scale) + zero_point in
    that one's type. Each zero point broadcasts to its operand, and the scale and an int32 bias of
    the sums to the result. Wider operands take none of these, and keep their type.
    """
    work, shape, reads = _factors(x, y, x_zero_point, y_zero_point, transpose_y)
    narrow = x.dtype in _BYTES
    enforce(
        narrow or not (x_zero_point or y_zero_point or scale or bias),
        f"Only 8-bit operands take zero points and a scale, or a bias, not {x.dtype}.",
    )
    dtype = _result_type(scale, zero_point, int32 if narrow else x.dtype)
    reads["scale"] = _broadcasting("scale", scale, float32, shape)
    reads["zero_point"] = _broadcasting("zero_point", zero_point, dtype, shape)
    if bias:
        reads["bias"] = _broadcasting("bias", bias, int32, shape)
    out = ctx.empty(shape, dtype, name="out")
    _submit(ctx, "integer_matmul", work, matrix_product(False, transpose_y), work.k, reads, out)
    return out


@register("integer_matmul_to_float", EVERYWHERE, dtypes=_BYTES)
def integer_matmul_to_float(
    ctx: Context,
    x: Tensor,
    y: Tensor,
    x_zero_point: Tensor | None = None,
    y_zero_point: Tensor | None = None,
    x_scale: Tensor | None = None,
    y_scale: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    transpose_y: bool = False,
) -> Tensor:
    """The sums of `integer_matmul` times both scales, as float32.

    An int32 bias is added before the scales, and a float32 one after. All broadcast to the result.
    """
    work, shape, reads = _factors(x, y, x_zero_point, y_zero_point, transpose_y)
    for name, scale in (("x_scale", x_scale), ("y_scale", y_scale)):
        reads[name] = _broadcasting(name, scale, float32, shape)
    bias_type = int32 if bias and bias.dtype is int32 else float32
    reads["bias"] = _broadcasting("bias", bias, bias_type, shape)
    out, contract = ctx.empty(shape, float32, name="out"), matrix_product(False, transpose_y)

    def compute(
        x: Array,
        y: Array,
        a_zero: Array | None,
        b_zero: Array | None,
        bias: Array | None,
        out: Array,
        **scales: Array | None,
    ) -> None:
        rescale(exact_sums(contract, x, a_zero, y, b_zero, work.k), bias, scales.values(), out)

    if out.size:
        launch = work if work.k else Streaming(out.size, out.dtype)
        name = "integer_matmul_to_float"
        ctx.submit(name, reads=reads, writes={"out": out}, work=launch, compute=compute)
    return out


def _factors(
    x: Tensor, y: Tensor, x_zero: Tensor | None, y_zero: Tensor | None, transpose_y: bool
) -> tuple[Gemm, Shape, dict[str, Region | None]]:
    """Their product, its shape, and what is read of them."""
    enforce(min(x.ndim, y.ndim) > 1, "x and y must have at least two axes; reshape them.")
    narrow = x.dtype in _BYTES
    enforce(
        y.dtype in _BYTES if narrow else y.dtype is x.dtype,
        f"x is {x.dtype} and y is {y.dtype}; both must be 8-bit, or of one type.",
    )
    (m, k), (depth, n) = x.shape[-2:], y.shape[-2:][:: -1 if transpose_y else 1]
    enforce(k == depth, f"x gives rows of {k}, but y gives columns of {depth}; check the shapes.")
    batch = checked_broadcast("The batch dimensions of x and y", x.shape[:-2], y.shape[:-2])
    reads = {
        "x": Region(x.buffer, x.shape),
        "y": Region(y.buffer, y.shape),
        "a_zero": _broadcasting("x_zero_point", x_zero, x.dtype, x.shape),
        "b_zero": _broadcasting("y_zero_point", y_zero, y.dtype, y.shape),
    }
    rows, products = (prod(batch) * m, 1) if prod(y.shape[:-2]) == 1 else (m, prod(batch))
    work = Gemm(rows, n, k, int8 if narrow else x.dtype, "x", "y", products, trans_b=transpose_y)
    return work, (*batch, m, n), reads


@register("integer_conv2d", EVERYWHERE, dtypes=_BYTES)
def integer_conv2d(
    ctx: Context,
    x: Tensor,
    filter: Tensor,
    x_zero_point: Tensor | None = None,
    filter_zero_point: Tensor | None = None,
    scale: Tensor | None = None,
    zero_point: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    strides: Sequence[int] = (1, 1),
    paddings: Sequence[int] = (0, 0),
    dilations: Sequence[int] = (1, 1),
    groups: int = 1,
) -> Tensor:
    """`conv2d`, NCHW, of 8-bit operands less their zero points, plus an int32 bias.

    The result is as in `integer_matmul`. The filter's zero point and the scale are one value, or
    one for each filter. Padding counts as x's zero point.
    """
    layout = image_layout(x, "NCHW")
    enforce_rank("filter", filter, "oc, ic/groups, kh, kw")
    (batch, channels, *image), (filters, depth, kh, kw) = x.shape, filter.shape
    enforce(filter.dtype in _BYTES, f"filter must be int8 or uint8, not {filter.dtype}.")
    enforce(
        groups > 0 and channels == depth * groups and filters % groups == 0,
        f"x has {channels} channels, but filter is {list(filter.shape)} and groups is {groups}.",
    )
    window, size = conv_window(image, (kh, kw), strides, paddings, dilations)
    dtype = _result_type(scale, zero_point, int32)
    reads = {
        "x": windowed(ctx, x, layout, window),
        "filter": filter.region(),
        "a_zero": _one_or("x_zero_point", x_zero_point, x.dtype, ()),
        "b_zero": _one_or("filter_zero_point", filter_zero_point, filter.dtype, (filters, 1, 1, 1)),
        "bias": _one_or("bias", bias, int32, (filters, 1, 1)),
        "scale": _one_or("scale", scale, float32, (filters, 1, 1)),
        "zero_point": _one_or("zero_point", zero_point, dtype, ()),
    }
    out = ctx.empty((batch, filters, *size), dtype, layout, name="out")
    dense = max(*strides, *dilations) == 1
    work = Convolution(batch, channels, filters, *size, kh, kw, int8, groups=groups, dense=dense)
    contract = partial(convolve_nchw, window=window, groups=groups)
    _submit(ctx, "integer_conv2d", work, contract, depth * kh * kw, reads, out)
    return out


def _submit(
    ctx: Context,
    name: str,
    work: Gemm | Convolution,
    contract: Contraction,
    depth: int,
    reads: dict[str, Region | None],
    out: Tensor,
) -> None:
    def compute(
        out: Array,
        a_zero: Array | None,
        b_zero: Array | None,
        scale: Array | None,
        zero_point: Array | None,
        bias: Array | None = None,
        **factors: Array,
    ) -> None:
        sums = exact_sums(contract, factors[work.a], a_zero, factors[work.b], b_zero, depth)
        requantise(sums, bias, scale, zero_point, out)

    if out.size:
        launch = work if depth else Streaming(out.size, out.dtype)
        ctx.submit(name, reads=reads, writes={"out": out}, work=launch, compute=compute)


def _result_type(scale: Tensor | None, zero_point: Tensor | None, sums: DType) -> DType:
    enforce(bool(scale) == bool(zero_point), "Give both scale and zero_point, or neither.")
    if zero_point is None:
        return sums
    enforce(zero_point.dtype in _BYTES, f"zero_point must be 8-bit, not {zero_point.dtype}.")
    return zero_point.dtype


def _broadcasting(name: str, tensor: Tensor | None, dtype: DType, shape: Shape) -> Region | None:
    if tensor is None:
        return None
    enforce_like(name, tensor, dtype)
    enforce(
        checked_broadcast(f"The shapes of {name} and its tensor", tensor.shape, shape) == shape,
        f"{name}, {list(tensor.shape)}, must broadcast to {list(shape)}.",
    )
    return Region(tensor.buffer, tensor.shape)


def _one_or(name: str, tensor: Tensor | None, dtype: DType, shape: Shape) -> Region | None:
    """One value, or a vector that is viewed as `shape`."""
    if tensor is None:
        return None
    single = tensor.size == 1
    enforce_like(name, tensor, dtype, None if single else (prod(shape),), "or one value")
    return Region(tensor.buffer, () if single else shape)
