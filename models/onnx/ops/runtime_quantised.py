"""The operators that ONNX Runtime's quantisers emit."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod

from xpusim.kernels.enforce import enforce
from xpusim.memory import float32
from xpusim.models.builder import Builder
from xpusim.models.graph import Value
from xpusim.models.onnx.lowering import OnnxNode, lowers, normal_axis
from xpusim.models.onnx.ops.convolution import SpatialAxis, planar_attrs, window_axes
from xpusim.models.onnx.ops.pooling import average_pool, max_pool
from xpusim.models.onnx.ops.products import integer_product, scaled
from xpusim.models.onnx.ops.quantisation import conv_integer, dequantize_linear, quantize_linear
from xpusim.models.onnx.ops.runtime_attention import attend_to_projection

_TO_FLOAT = "integer_matmul_to_float"

lowers("com.microsoft.QuantizeLinear")(quantize_linear)
lowers("com.microsoft.DequantizeLinear")(dequantize_linear)


@lowers("com.microsoft.QGemm")
def qgemm(b: Builder, node: OnnxNode) -> Value:
    x, y, bias, out_scale = node[0], node[3], node.optional(6), node.optional(7)
    enforce(x.ndim == y.ndim == 2, "A and B must be matrices.")
    x = b.transpose(x, (1, 0)) if node.attrs.get("transA") else x
    y = b.transpose(y, (1, 0)) if node.attrs.get("transB") else y
    operands = x, y, node.optional(2), node.optional(5)
    x_scale = scaled(b, node[1], node.attrs.get("alpha", 1.0))
    if out_scale is None:
        return integer_product(b, *operands, x_scale, node[4], bias, op=_TO_FLOAT)
    scale = b.op("divide", b.op("multiply", x_scale, node[4]), out_scale)
    return integer_product(b, *operands, scale, node.optional(8) or b.constant(0, x.dtype), bias)


@lowers("com.microsoft.MatMulIntegerToFloat")
def matmul_integer_to_float(b: Builder, node: OnnxNode) -> Value:
    zeros = node.optional(4), node.optional(5)
    return _float_product(b, (node[0], node[1]), zeros, (node[2], node[3]), node.optional(6))


@lowers("com.microsoft.DynamicQuantizeMatMul")
def dynamic_quantize_matmul(b: Builder, node: OnnxNode) -> Value:
    x, scale, zero = b.ops("dynamic_quantize_linear", node[0])
    zeros = zero, node.optional(3)
    return _float_product(b, (x, node[1]), zeros, (scale, node[2]), node.optional(4))


@lowers("com.microsoft.QAttention")
def qattention(b: Builder, node: OnnxNode) -> tuple[Value | None, ...]:
    zeros = node.optional(6), node.optional(7)
    projected = _float_product(b, (node[0], node[1]), zeros, (node[3], node[4]), node[2])
    return attend_to_projection(b, node, projected, node.optional(5), node.optional(8))


@lowers("com.microsoft.QLinearAdd", "com.microsoft.QLinearMul")
def qlinear_binary(b: Builder, node: OnnxNode) -> Value:
    operands = node[0], node[3], node[1], node[4], node[6], *map(node.optional, (2, 5, 7))
    function = "add" if node.op_type == "QLinearAdd" else "multiply"
    return b.op("quantized_binary", *operands, function=function)


@lowers("com.microsoft.QLinearSigmoid")
def qlinear_sigmoid(b: Builder, node: OnnxNode) -> Value:
    return b.op("quantized_activation", node[0], *_parameters(node), activation="sigmoid")


@lowers("com.microsoft.QLinearLeakyRelu")
def qlinear_leaky_relu(b: Builder, node: OnnxNode) -> Value:
    attrs = {"activation": "leaky_relu", "activation_params": [node.attrs.get("alpha", 0.01)]}
    return b.op("quantized_activation", node[0], *_parameters(node), **attrs)


@lowers("com.microsoft.QLinearSoftmax")
def qlinear_softmax(b: Builder, node: OnnxNode) -> Value:
    x = rows = node[0]
    axis = normal_axis(node.attrs.get("axis", -1), x.ndim)
    if node.attrs.get("opset", node.opset) < 13:
        rows = b.reshape(x, (*x.shape[:axis], prod(x.shape[axis:])))
    return b.reshape(b.op("quantized_softmax", rows, *_parameters(node), axis=axis), x.shape)


@lowers("com.microsoft.QLinearConcat")
def qlinear_concat(b: Builder, node: OnnxNode) -> Value:
    parts = [_requantised(b, node, first, 0) for first in range(2, len(node.inputs), 3)]
    return b.op("concat", parts, axis=normal_axis(node.attrs["axis"], parts[0].ndim))


@lowers("com.microsoft.QLinearWhere")
def qlinear_where(b: Builder, node: OnnxNode) -> Value:
    return b.op("where", node[0], *(_requantised(b, node, first, 7) for first in (1, 4)))


@lowers("com.microsoft.QLinearConv")
def qlinear_conv(b: Builder, node: OnnxNode) -> Value:
    last = node.attrs.get("channels_last")
    inputs = [_channels_first(b, node[0]) if last else node[0], *node.inputs[1:]]
    out = conv_integer(b, replace(node, inputs=inputs))
    assert isinstance(out, Value)
    return _channels_last(b, out) if last else out


@lowers("com.microsoft.NhwcMaxPool")
def nhwc_max_pool(b: Builder, node: OnnxNode) -> Value:
    out = max_pool(b, replace(node, inputs=[_channels_first(b, node[0])]))
    assert isinstance(out, Value)  # it has no output of indices
    return _channels_last(b, out)


@lowers("com.microsoft.QLinearGlobalAveragePool")
def qlinear_global_average_pool(b: Builder, node: OnnxNode) -> Value:
    x, last = node[0], node.attrs.get("channels_last")
    enforce(x.ndim >= 3, "x must have the axes N and C, and those of an image.")
    batch, channels, ones = x.shape[0], x.shape[-1 if last else 1], [1] * (x.ndim - 2)
    if x.ndim != 4:
        x = b.reshape(x, (batch, 1, -1, channels) if last else (batch, channels, 1, -1))
    out = b.op("quantized_avg_pool2d", x, *_parameters(node), data_format=_format(node))
    return b.reshape(out, (batch, *ones, channels) if last else (batch, channels, *ones))


@lowers("com.microsoft.QLinearAveragePool")
def qlinear_average_pool(b: Builder, node: OnnxNode) -> Value:
    x, last = node[0], node.attrs.get("channels_last")
    first = _channels_first(b, x) if last else x
    axes = window_axes(node, first, node.attrs["kernel_shape"])
    if len(axes) > 2:  # it takes a pass for each further axis, and must be rounded only once
        floats = b.op("dequantize_linear", first, node[1], node.optional(2))
        means = average_pool(b, replace(node, inputs=[floats]))
        out = b.op("quantize_linear", means, node[3], node.optional(4), dtype=x.dtype.name)
        return _channels_last(b, out) if last else out
    rows, columns = [SpatialAxis(), *axes][-2:]
    row_axis = 1 if last else 2
    if len(axes) == 1:
        x = b.reshape(x, (*x.shape[:row_axis], 1, *x.shape[row_axis:]))
    out = b.op(
        "quantized_avg_pool2d",
        x,
        *_parameters(node),
        kernel_size=(rows.kernel, columns.kernel),
        **planar_attrs(rows, columns),
        ceil_mode=bool(node.attrs.get("ceil_mode")),
        exclusive=not node.attrs.get("count_include_pad"),
        data_format=_format(node),
    )
    return b.reshape(out, out.shape[:row_axis] + out.shape[row_axis + (len(axes) == 1) :])


def _channels_first(b: Builder, x: Value) -> Value:
    return b.transpose(x, (0, x.ndim - 1, *range(1, x.ndim - 1)))


def _channels_last(b: Builder, x: Value) -> Value:
    return b.transpose(x, (0, *range(2, x.ndim), 1))


def _float_product(
    b: Builder,
    factors: tuple[Value, Value],
    zeros: tuple[Value | None, Value | None],
    scales: Sequence[Value],
    bias: Value | None,
) -> Value:
    wide = [b.cast(each, float32) for each in scales]
    out = integer_product(b, *factors, *zeros, *wide, bias and b.cast(bias, float32), op=_TO_FLOAT)
    return b.cast(out, scales[1].dtype)


def _parameters(node: OnnxNode) -> tuple[Value | None, ...]:
    """The scales of the one operand and of the result, and then their zero points."""
    return node[1], node[3], node.optional(2), node.optional(4)


def _requantised(b: Builder, node: OnnxNode, operand: int, result: int) -> Value:
    """The input at one position, in the scale and the zero point that start at another."""
    pairs = (node[operand + 1], node[result]), (node[operand + 2], node[result + 1])
    if all(
        own is wanted
        or (b.is_fixed(own) and b.is_fixed(wanted) and b.numbers(own) == b.numbers(wanted))
        for own, wanted in pairs
    ):
        return node[operand]
    return b.op("quantized_activation", node[operand], *pairs[0], *pairs[1])


def _format(node: OnnxNode) -> str:
    return "NHWC" if node.attrs.get("channels_last") else "NCHW"
