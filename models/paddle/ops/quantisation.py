"""Quantising and dequantising. Paddle's scale is the largest magnitude, and its levels floats."""

from xpusim.devices import Unimplemented
from xpusim.kernels.ops.fused import PRODUCTS
from xpusim.memory.dtypes import DType, int8
from xpusim.models.builder import Builder
from xpusim.models.graph import Node, Value
from xpusim.models.onnx.lowering import normal_axis
from xpusim.models.paddle.lowering import PaddleNode, literal, lowers, scalar, stands_in_for
from xpusim.models.paddle.ops.formulas import with_number
from xpusim.numerics.arrays import Array

_TOP = 127
# A channel of zeros has no scale, and any will do for it.
_LEAST_SCALE = 1e-30


@lowers("quantize_linear")
def quantize_linear(b: Builder, node: PaddleNode) -> Value:
    x = node[0]
    if node.attrs.get("only_observer"):
        return x
    _require_inference(node)
    return b.cast(_levels(b, node, node[1], bool(node.attrs.get("round_type"))), x.dtype)


@lowers("dequantize_linear")
def dequantize_linear(b: Builder, node: PaddleNode) -> Value:
    x, scale = node[0], node[1]
    if node.attrs.get("only_observer"):
        return x
    if isinstance(x.source, Node) and x.source.op == "cast" and x.source.inputs[0].dtype is int8:
        x = x.source.inputs[0]
    return _restored(b, node, b.cast(x, int8), scale, scale.dtype)


@stands_in_for("fake_quantize_dequantize_moving_average_abs_max")
def through_stored_scale(b: Builder, node: PaddleNode) -> Value:
    _require_inference(node)
    levels = _levels(b, node, node[1], bool(node.attrs.get("round_type", 1)))
    return _restored(b, node, levels, node[1], node[0].dtype)


@stands_in_for("fake_quantize_dequantize_abs_max", "fake_channel_wise_quantize_dequantize_abs_max")
def through_own_scale(b: Builder, node: PaddleNode) -> Value:
    x = node[0]
    kept = _axis(node) if "channel" in node.op else None
    scale = b.op("abs", x)
    if axes := [axis for axis in range(x.ndim) if axis != kept]:
        scale = b.op("max", scale, axis=axes)
    return _restored(b, node, _levels(b, node, scale, False), scale, x.dtype)


@stands_in_for("fake_quantize_range_abs_max", "fake_quantize_moving_average_abs_max")
def to_levels(b: Builder, node: PaddleNode) -> Value:
    """The older format multiplies levels by levels, and scales the product afterwards."""
    _require_inference(node)
    levels = _levels(b, node, node[1], bool(node.attrs.get("round_type", 1)))
    return _widened(b, levels, node[0].dtype)


@stands_in_for("fake_dequantize_max_abs")
def from_levels(b: Builder, node: PaddleNode) -> Value:
    """After a product, `max_range` holds the weight's scale too."""
    x, top = node[0], node.attrs["max_range"]
    factor = with_number(b, "divide", scalar(b, node[1], x.dtype), top)
    return b.op("multiply", _stored_levels(b, x) if top == _TOP else _narrowed(b, x), factor)


@stands_in_for("fake_channel_wise_dequantize_max_abs")
def from_channels_levels(b: Builder, node: PaddleNode) -> Value:
    """One scale is that of a weight. Two are those of a product's weight and input."""
    x, (scale, *others) = node[0], node.tensors(1)
    if {*node.attrs["quant_bits"]} != {8}:
        raise Unimplemented("Only int8 levels are supported; quantise the model to 8 bits.")
    if not others:
        return _restored(b, node, b.cast(x, int8), scale, x.dtype)
    factor = b.op("multiply", _step(b, node, scale), _step(b, node, others[0]))
    after = x.ndim - 1 - node.attrs["x_num_col_dims"]
    return b.op("multiply", _narrowed(b, x), b.reshape(b.cast(factor, x.dtype), (-1, *[1] * after)))


def _narrowed(b: Builder, product: Value) -> Value:
    """A product of levels, written again so that its weight is held as int8."""
    made = product.source
    if not (isinstance(made, Node) and made.op in PRODUCTS):
        return product
    layer, b.layer = b.layer, made.layer
    weight = _stored_levels(b, made.inputs[1])
    out = b.op(made.op, made.args[0], weight, *made.args[2:], **made.attrs)
    b.layer = layer
    return out


def _stored_levels(b: Builder, weight: Value) -> Value:
    """Only its values tell how many bits it has, so they are checked when they are read."""
    read = weight.source
    if not (weight.constant and callable(read)):
        return weight

    def load() -> Array:
        levels = (values := read()).astype(int8.numpy)
        if (levels != values).any():
            raise Unimplemented(f"{weight} holds no int8 levels; quantise the model to 8 bits.")
        return levels

    narrow = b.weight(weight.name, weight.shape, int8, load)
    narrow.stored = True
    return _widened(b, narrow, weight.dtype)


def _widened(b: Builder, levels: Value, dtype: DType) -> Value:
    return b.op("dequantize_linear", levels, literal(b, 1, dtype), None, axis=0)


def _levels(b: Builder, node: PaddleNode, scale: Value, symmetric: bool) -> Value:
    """`symmetric` leaves out the level -128."""
    x, scale = node[0], b.cast(scale, node[0].dtype)
    if symmetric:
        lowest = b.reshape(b.op("neg", scale), (-1, *[1] * (x.ndim - 1 - _axis(node))))
        x = b.op("maximum", x, lowest if scale.size > 1 else b.reshape(lowest, ()))
    return b.op("quantize_linear", x, _step(b, node, scale), None, axis=_axis(node), dtype="int8")


def _restored(b: Builder, node: PaddleNode, levels: Value, scale: Value, dtype: DType) -> Value:
    step = _step(b, node, b.cast(scale, dtype))
    return b.op("dequantize_linear", levels, step, None, axis=_axis(node))


def _step(b: Builder, node: PaddleNode, scale: Value) -> Value:
    if (node.attrs.get("bit_length", 8), node.attrs.get("qmax", _TOP)) != (8, _TOP):
        raise Unimplemented("Only int8 levels are supported; quantise the model to 8 bits.")
    scale = b.reshape(scale, (scale.size,) if scale.size > 1 else ())
    return with_number(b, "divide", with_number(b, "maximum", scale, _LEAST_SCALE), _TOP)


def _axis(node: PaddleNode) -> int:
    """-1 stands for one scale, whose axis does not matter."""
    return normal_axis(max(0, node.attrs.get("quant_axis", 0)), max(1, node[0].ndim))


def _require_inference(node: PaddleNode) -> None:
    if not node.attrs.get("is_test", True):
        raise Unimplemented("It is in training mode; export the model after model.eval().")
