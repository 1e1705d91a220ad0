"""Arithmetic, activations, comparisons and casts."""

from functools import partial, reduce
from math import inf
from sys import float_info

from xpusim.devices import InvalidArgument, Unimplemented
from xpusim.kernels.enforce import enforce
from xpusim.memory import float32, float64
from xpusim.memory.dtypes import NARROW_DTYPES, DType, bool_
from xpusim.models.builder import Builder
from xpusim.models.graph import Value
from xpusim.models.onnx.lowering import OnnxNode, lowers
from xpusim.models.onnx.tensors import dtype_of
from xpusim.models.passes.ranges import LARGEST
from xpusim.numerics.activations import SELU_ALPHA, SELU_SCALE

_DIRECT = {
    "Add": "add",
    "Sub": "subtract",
    "Mul": "multiply",
    "Div": "divide",
    "PRelu": "prelu",
    "Neg": "neg",
    "Abs": "abs",
    "Sign": "sign",
    "Sqrt": "sqrt",
    "Exp": "exp",
    "Log": "log",
    "Reciprocal": "reciprocal",
    "Erf": "erf",
    "Sin": "sin",
    "Cos": "cos",
    **{name: name.lower() for name in ("Tan", "Asin", "Acos", "Atan", "Expm1", "Log1p")},
    **{name: name.lower() for name in ("Sinh", "Cosh", "Asinh", "Acosh", "Atanh", "Softsign")},
    "Tanh": "tanh",
    "Floor": "floor",
    "Ceil": "ceil",
    "Round": "round",
    "Relu": "relu",
    "Sigmoid": "sigmoid",
    "HardSwish": "hardswish",
    "Softplus": "softplus",
    "Mish": "mish",
    "Equal": "equal",
    "Less": "less_than",
    "LessOrEqual": "less_equal",
    "Greater": "greater_than",
    "GreaterOrEqual": "greater_equal",
    "Not": "logical_not",
    "And": "logical_and",
    "Or": "logical_or",
    "Xor": "logical_xor",
    "BitwiseNot": "bitwise_not",
    "BitwiseAnd": "bitwise_and",
    "BitwiseOr": "bitwise_or",
    "BitwiseXor": "bitwise_xor",
    "IsNaN": "isnan",
    "Where": "where",
}
_VARIADIC = {"Sum": "add", "Mean": "add", "Min": "minimum", "Max": "maximum"}


@lowers(*_DIRECT)
def direct(b: Builder, node: OnnxNode) -> Value:
    return b.op(_DIRECT[node.op_type], *node.given)


@lowers(*_VARIADIC)
def variadic(b: Builder, node: OnnxNode) -> Value:
    total = reduce(partial(b.op, _VARIADIC[node.op_type]), node.given)
    if node.op_type == "Mean" and len(node.inputs) > 1:
        return b.op("divide", total, b.constant(len(node.inputs), total.dtype))
    return total


@lowers("Mod")
def mod(b: Builder, node: OnnxNode) -> Value:
    return b.op("fmod" if node.attrs.get("fmod") else "remainder", node[0], node[1])


@lowers("Pow")
def power(b: Builder, node: OnnxNode) -> Value:
    """The exponent may be of any type, and the result has that of the base."""
    x, y = node[0], node[1]
    common = x.dtype
    if y.dtype.is_float and y.dtype is not x.dtype and not _is_small_whole(b, y):
        narrow = x.dtype.is_float and float64 not in (x.dtype, y.dtype)
        common = float32 if narrow else float64
    return b.cast(b.op("pow", b.cast(x, common), b.cast(y, common)), x.dtype)


@lowers("LeakyRelu")
def leaky_relu(b: Builder, node: OnnxNode) -> Value:
    return b.op("leaky_relu", node[0], negative_slope=node.attrs.get("alpha", 0.01))


@lowers("Elu")
def elu(b: Builder, node: OnnxNode) -> Value:
    return b.op("elu", node[0], alpha=node.attrs.get("alpha", 1.0))


@lowers("Celu")
def celu(b: Builder, node: OnnxNode) -> Value:
    return b.op("celu", node[0], alpha=node.attrs.get("alpha", 1.0))


@lowers("ThresholdedRelu")
def thresholded_relu(b: Builder, node: OnnxNode) -> Value:
    return b.op("thresholded_relu", node[0], threshold=node.attrs.get("alpha", 1.0))


@lowers("Shrink")
def shrink(b: Builder, node: OnnxNode) -> Value:
    threshold, bias = node.attrs.get("lambd", 0.5), node.attrs.get("bias", 0.0)
    return b.op("shrink", node[0], threshold=threshold, bias=bias)


@lowers("BitShift")
def bit_shift(b: Builder, node: OnnxNode) -> Value:
    direction = node.attrs["direction"]
    enforce(direction in ("LEFT", "RIGHT"), f"direction must be LEFT or RIGHT, not '{direction}'.")
    return b.op(f"bitwise_{direction.lower()}_shift", node[0], node[1])


@lowers("Selu")
def selu(b: Builder, node: OnnxNode) -> Value:
    scale, alpha = node.attrs.get("gamma", SELU_SCALE), node.attrs.get("alpha", SELU_ALPHA)
    return b.op("selu", node[0], scale=scale, alpha=alpha)


@lowers("HardSigmoid")
def hard_sigmoid(b: Builder, node: OnnxNode) -> Value:
    slope, offset = node.attrs.get("alpha", 0.2), node.attrs.get("beta", 0.5)
    return b.op("hardsigmoid", node[0], slope=slope, offset=offset)


def swish(b: Builder, node: OnnxNode) -> Value:
    x, alpha = node[0], node.attrs.get("alpha", 1.0)
    if alpha == 1:
        return b.op("silu", x)
    return b.op("multiply", x, b.op("sigmoid", b.op("multiply", x, b.constant(alpha, x.dtype))))


lowers("Swish")(swish)


def gelu(b: Builder, node: OnnxNode) -> Value:
    approximate = node.attrs.get("approximate", "none")
    if approximate not in ("none", "tanh"):
        raise InvalidArgument(f"approximate must be none or tanh, not '{approximate}'.")
    return b.op("gelu", node[0], approximate=approximate == "tanh")


lowers("Gelu")(gelu)


@lowers("SwiGLU", "GeGLU")
def gated_unit(b: Builder, node: OnnxNode) -> Value:
    enforce(node[0].shape == node[1].shape, "A and B must have one shape.")
    return b.op("multiply", (swish if node.op_type == "SwiGLU" else gelu)(b, node), node[1])


@lowers("Clip")
def clip(b: Builder, node: OnnxNode) -> Value:
    """A bound that is left out is the type's own limit, so infinities become finite."""
    x, lower, upper = node[0], node.optional(1), node.optional(2)
    # Until opset 11 the bounds are float32 attributes.
    dtype = float32 if node.opset < 11 and x.dtype is float64 else x.dtype
    largest = LARGEST.get(dtype, float_info.max) if dtype.is_float else inf
    if any(bound and not b.is_fixed(bound) for bound in (lower, upper)):
        for op, bound, limit in (("maximum", lower, -largest), ("minimum", upper, largest)):
            if bound or dtype.is_float:
                x = b.op(op, x, b.reshape(bound, ()) if bound else b.constant(limit, dtype))
        return x
    low = b.known(lower).item() if lower else node.attrs.get("min", -largest)
    high = b.known(upper).item() if upper else node.attrs.get("max", largest)
    if (low, high) == (-inf, inf):
        return x
    if (low, high) == (0, inf):
        return b.op("relu", x)
    if (low, high) == (0, 6) and x.dtype.is_float:
        return b.op("relu6", x)
    return b.op("clip", x, min=low, max=high)


@lowers("IsInf")
def is_inf(b: Builder, node: OnnxNode) -> Value:
    x = node[0]
    positive, negative = (node.attrs.get(f"detect_{sign}", 1) for sign in ("positive", "negative"))
    if positive and negative:
        return b.op("isinf", x)
    if positive or negative:
        return b.op("equal", x, b.constant(inf if positive else -inf, x.dtype))
    return b.op("full", shape=x.shape, value=0, dtype="bool")


@lowers("Cast")
def cast(b: Builder, node: OnnxNode) -> Value:
    return _converted(b, node, dtype_of(node.attrs["to"], "Its result"))


@lowers("CastLike")
def cast_like(b: Builder, node: OnnxNode) -> Value:
    return _converted(b, node, node[1].dtype)


def _converted(b: Builder, node: OnnxNode, dtype: DType) -> Value:
    if dtype not in NARROW_DTYPES or dtype is node[0].dtype:
        return b.cast(node[0], dtype)
    saturate, rounding = bool(node.attrs.get("saturate", 1)), node.attrs.get("round_mode", "up")
    return b.op("cast", node[0], dtype=dtype.name, saturate=saturate, rounding=rounding)


@lowers("Dropout")
def dropout(b: Builder, node: OnnxNode) -> list[Value]:
    x, ratio, training = node[0], node.optional(1), node.optional(2)
    if training and b.known(training).item() and (ratio is None or b.known(ratio).item()):
        raise Unimplemented("It is in training mode; export the model for inference.")
    if not node.wants(1):
        return [x]
    mask_type = bool_ if node.opset >= 10 else x.dtype
    return [x, b.op("full", shape=x.shape, value=1, dtype=mask_type.name)]


def _is_small_whole(b: Builder, value: Value) -> bool:
    """Whether it is a constant that every type holds exactly."""
    return value.size == 1 and b.is_fixed(value) and b.known(value).item() in range(128)
