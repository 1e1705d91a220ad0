"""Quantising, dequantising, and products of quantised tensors."""

from typing import Any

from xpusim.memory.dtypes import FLOATS, float32
from xpusim.models.builder import Builder
from xpusim.models.graph import Value
from xpusim.models.onnx.lowering import OnnxNode, lowers
from xpusim.models.onnx.ops.convolution import convolve
from xpusim.models.onnx.ops.products import integer_product
from xpusim.models.onnx.tensors import dtype_of


@lowers("QuantizeLinear")
def quantize_linear(b: Builder, node: OnnxNode) -> Value:
    attrs = _granularity(node)
    if precision := node.attrs.get("precision"):
        attrs["precision"] = dtype_of(precision, "Its precision").name
    elif node.opset >= 23 and node[1].dtype in FLOATS:
        attrs["precision"] = node[1].dtype.name
    if not node.attrs.get("saturate", 1):
        attrs["saturate"] = False
    scale = node[1] if node[1].dtype.is_float else b.cast(node[1], float32)
    return b.op("quantize_linear", node[0], scale, node.optional(2), **attrs)


@lowers("DequantizeLinear")
def dequantize_linear(b: Builder, node: OnnxNode) -> Value:
    return b.op("dequantize_linear", node[0], node[1], node.optional(2), **_granularity(node))


@lowers("DynamicQuantizeLinear")
def dynamic_quantize_linear(b: Builder, node: OnnxNode) -> tuple[Value, ...]:
    return b.ops("dynamic_quantize_linear", node[0])


@lowers("MatMulInteger")
def matmul_integer(b: Builder, node: OnnxNode) -> Value:
    x_zero = node.optional(2)
    return integer_product(b, node[0], node[1], x_zero and _per_row(b, x_zero), node.optional(3))


@lowers("QLinearMatMul")
def qlinear_matmul(b: Builder, node: OnnxNode) -> Value:
    x, x_scale, x_zero, y, y_scale, y_zero, out_scale, out_zero = node.given
    scale = _requantising_scale(b, _per_row(b, x_scale), y_scale, out_scale)
    return integer_product(b, x, y, _per_row(b, x_zero), y_zero, scale, out_zero)


@lowers("ConvInteger", "QLinearConv")
def conv_integer(b: Builder, node: OnnxNode) -> Value:
    if node.op_type == "ConvInteger":
        weights, operands = node[1], [node.optional(2), node.optional(3)]
    else:
        scale = _requantising_scale(b, node[1], node[4], node[6])
        weights, operands = node[3], [node[2], node[5], scale, node[7], node.optional(8)]

    def planar(x: Value, weights: Value, **attrs: object) -> Value:
        return b.op("integer_conv2d", x, weights, *operands, **attrs)

    return convolve(b, node, node[0], weights, planar, zero=operands[0])


def _granularity(node: OnnxNode) -> dict[str, Any]:
    attrs = {name: value for name, value in node.attrs.items() if name in ("axis", "block_size")}
    if dtype := node.attrs.get("output_dtype"):
        attrs["dtype"] = dtype_of(dtype, "Its output").name
    return attrs


def _per_row(b: Builder, values: Value) -> Value:
    return b.reshape(values, (values.size, 1)) if values.ndim == 1 else values


def _requantising_scale(b: Builder, *scales: Value) -> Value:
    """What takes a sum of products of two operands' levels to the output's levels."""
    left, right, out = (b.cast(scale, float32) for scale in scales)
    return b.op("divide", b.op("multiply", left, right), out)
