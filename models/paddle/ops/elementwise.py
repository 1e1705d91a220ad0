"""Operators that treat each element alike."""

from xpusim.devices import Unimplemented
from xpusim.kernels.enforce import enforce
from xpusim.memory.dtypes import as_dtype
from xpusim.models.builder import Builder
from xpusim.models.graph import Value
from xpusim.models.paddle.lowering import (
    PaddleNode,
    Results,
    TensorArray,
    literal,
    lowers,
    scalar,
    stands_in_for,
)

# The registry has these under Paddle's names, with the same operands.
_UNARY = (
    "abs bitwise_not ceil cos erf exp floor hardswish isinf isnan log logical_not mish reciprocal "
    "relu relu6 sigmoid sign silu sin sqrt square tanh"
)
_BINARY = (
    "add bitwise_and bitwise_or bitwise_xor divide equal greater_equal greater_than less_equal "
    "less_than logical_and logical_or logical_xor maximum minimum multiply remainder subtract"
)
_FUNCTIONS = "acos acosh asin asinh atan atanh cosh det expm1 log1p sinh softsign tan"
_RENAMED = {"swish": "silu", "elementwise_pow": "pow"}
_ATTRIBUTES = {
    "celu": ("alpha",),
    "elu": ("alpha",),
    "gelu": ("approximate",),
    "hardsigmoid": ("slope", "offset"),
    "leaky_relu": ("negative_slope",),
    "selu": ("scale", "alpha"),
}


@lowers(*_UNARY.split(), *_BINARY.split(), *_RENAMED, *_ATTRIBUTES, "where")
@stands_in_for(*_FUNCTIONS.split(), "celu")
def same(b: Builder, node: PaddleNode) -> Value:
    operands = _aligned(b, node)
    attrs = {name: node.attrs[name] for name in _ATTRIBUTES.get(node.op, ())}
    return b.op(_RENAMED.get(node.op, node.op), *operands, **attrs)


def _aligned(b: Builder, node: PaddleNode) -> list[Value]:
    """In Paddle 2, `axis` says where the axes of the lower rank start among those of the higher."""
    operands, axis = [node[i] for i in range(len(node.inputs))], node.attrs.get("axis", -1)
    if axis == -1:
        return operands
    rank = max(x.ndim for x in operands)
    return [
        x if x.ndim == rank else b.reshape(x, (*x.shape, *[1] * rank)[: rank - axis])
        for x in operands
    ]


@lowers("assign")
@stands_in_for("share_data_", "assign_out_", "assign_array")
def assign(b: Builder, node: PaddleNode) -> Results:
    """In Paddle 2 a branch may copy a variable that only the other branch makes."""
    x = node.inputs[0]
    return [TensorArray.of(x.items) if isinstance(x, TensorArray) else x]


@stands_in_for("bitwise_left_shift", "bitwise_right_shift")
def shift(b: Builder, node: PaddleNode) -> Value:
    x, y = node[0], node[1]
    if node.attrs["is_arithmetic"] or x.dtype.name.startswith("uint"):
        return b.op(node.op, x, y)
    unsigned = as_dtype(f"u{x.dtype.name}")
    return b.cast(b.op(node.op, b.cast(x, unsigned), b.cast(y, unsigned)), x.dtype)


@lowers("cast")
def cast(b: Builder, node: PaddleNode) -> Value:
    return b.cast(node[0], node.dtype())


@lowers("scale")
def scale(b: Builder, node: PaddleNode) -> Value:
    """Python's `x * 2` and `x + 1` both come as this, so the half that does nothing is left out."""
    x, factor, bias = node[0], scalar(b, node[1], node[0].dtype), node.attrs["bias"]
    steps = [("multiply", factor, 1), ("add", literal(b, bias, x.dtype), 0)]
    for op, operand, neutral in steps if node.attrs["bias_after_scale"] else reversed(steps):
        if operand.cached is None or operand.cached != neutral:
            x = b.op(op, x, operand)
    return x


@lowers("dropout")
def dropout(b: Builder, node: PaddleNode) -> Value:
    x, rate = node[0], node.number(b, 2)
    if rate and not node.attrs["is_test"]:
        raise Unimplemented("It is in training mode; export the model after model.eval().")
    if not rate or node.attrs["mode"] == "upscale_in_train":
        return x
    return b.op("multiply", x, literal(b, 1 - rate, x.dtype))


@lowers("clip")
def clip(b: Builder, node: PaddleNode) -> Value:
    x, low, high = node[0], node[1], node[2]
    if low.cached is not None and high.cached is not None:
        return b.op("clip", x, min=low.cached.item(), max=high.cached.item())
    return b.op("minimum", b.op("maximum", x, scalar(b, low, x.dtype)), scalar(b, high, x.dtype))


@lowers("pow")
def power(b: Builder, node: PaddleNode) -> Value:
    return b.op("pow", node[0], literal(b, node.attrs["y"], node[0].dtype))


@lowers("rsqrt")
def rsqrt(b: Builder, node: PaddleNode) -> Value:
    return b.op("pow", node[0], literal(b, -0.5, node[0].dtype))


@lowers("not_equal")
def not_equal(b: Builder, node: PaddleNode) -> Value:
    return b.op("logical_not", b.op("equal", *_aligned(b, node)))


@lowers("floor_divide")
def floor_divide(b: Builder, node: PaddleNode) -> Value:
    x, y = _aligned(b, node)
    whole = b.op("divide", b.op("subtract", x, b.op("remainder", x, y)), y)
    return b.op("round", whole) if x.dtype.is_float else whole


@lowers("softplus")
def softplus(b: Builder, node: PaddleNode) -> Value:
    x, beta, threshold = node[0], node.attrs["beta"], node.attrs["threshold"]
    if beta == 1 and threshold >= 20:  # from there on, it equals x to within rounding
        return b.op("softplus", x)
    factor = literal(b, beta, x.dtype)
    steep = b.op("multiply", x, factor)
    straight = b.op("greater_than", steep, literal(b, threshold, x.dtype))
    return b.op("where", straight, x, b.op("divide", b.op("softplus", steep), factor))


@lowers("prelu")
def prelu(b: Builder, node: PaddleNode) -> Value:
    x, slopes, mode = node[0], node[1], node.attrs["mode"]
    enforce(mode in ("all", "channel", "element"), f"There is no mode '{mode}'.")
    after_channels = 0 if node.attrs["data_format"] == "NHWC" else x.ndim - 2
    shapes = {"all": (), "channel": (-1, *[1] * after_channels), "element": x.shape[1:]}
    return b.op("prelu", x, b.reshape(slopes, shapes[mode]))
