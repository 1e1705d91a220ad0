"""Elementwise operators that the registry lacks, as a few that it has."""

from functools import partial, reduce
from math import inf, log, pi

from xpusim.models.builder import Builder
from xpusim.models.graph import Value
from xpusim.models.onnx.ops.products import scaled
from xpusim.models.paddle.lowering import PaddleNode, literal, lowers, stands_in_for


def with_number(b: Builder, op: str, x: Value, number: float) -> Value:
    return b.op(op, x, literal(b, number, x.dtype))


@stands_in_for("add_n")
def add_n(b: Builder, node: PaddleNode) -> Value:
    return reduce(partial(b.op, "add"), node.tensors(0))


@stands_in_for("increment", "increment_")
def increment(b: Builder, node: PaddleNode) -> Value:
    return with_number(b, "add", node[0], node.attrs["value"])


@stands_in_for("lerp")
def lerp(b: Builder, node: PaddleNode) -> Value:
    return b.op("add", node[0], b.op("multiply", node[2], b.op("subtract", node[1], node[0])))


@stands_in_for("masked_fill")
def masked_fill(b: Builder, node: PaddleNode) -> Value:
    return b.op("where", node[1], b.cast(node[2], node[0].dtype), node[0])


@stands_in_for("isfinite")
def isfinite(b: Builder, node: PaddleNode) -> Value:
    x = node[0]
    if not x.dtype.is_float:
        return b.op("equal", x, x)
    return with_number(b, "less_than", b.op("abs", x), inf)


@lowers("round")
def round_(b: Builder, node: PaddleNode) -> Value:
    """Halves go to the even number, as they do from Paddle 3 on."""
    factor = 10.0 ** node.attrs.get("decimals", 0)
    whole = b.op("round", scaled(b, node[0], factor))
    return whole if factor == 1 else with_number(b, "divide", whole, factor)


@stands_in_for("trunc")
def trunc(b: Builder, node: PaddleNode) -> Value:
    x = node[0]
    if not x.dtype.is_float:
        return x
    return b.op("multiply", b.op("sign", x), b.op("floor", b.op("abs", x)))


@stands_in_for("log2", "log10")
def logarithm(b: Builder, node: PaddleNode) -> Value:
    return scaled(b, b.op("log", node[0]), 1 / log(int(node.op.removeprefix("log"))))


@stands_in_for("logit")
def logit(b: Builder, node: PaddleNode) -> Value:
    x, margin = node[0], node.attrs["eps"]
    x = b.op("clip", x, min=margin, max=1 - margin) if margin else x
    return b.op("log", b.op("divide", x, b.op("subtract", literal(b, 1, x.dtype), x)))


@stands_in_for("atan2")
def atan2(b: Builder, node: PaddleNode) -> Value:
    """Where y is 0 so is the slope, even at the origin."""
    y, x, zero = node[0], node[1], literal(b, 0, node[0].dtype)
    run = b.op("where", b.op("equal", y, zero), literal(b, 1, x.dtype), x)
    turns = (literal(b, angle, y.dtype) for angle in (-pi, pi))
    turn = b.op("where", b.op("less_than", y, zero), *turns)
    size = b.op("atan", b.op("divide", y, b.op("abs", run)))
    return b.op("where", b.op("less_than", x, zero), b.op("subtract", turn, size), size)


@stands_in_for("fmax", "fmin")
def ignoring_nan(b: Builder, node: PaddleNode) -> Value:
    x, y, op = node[0], node[1], "maximum" if node.op == "fmax" else "minimum"
    if x.dtype.is_float:
        x, y = b.op("where", b.op("isnan", x), y, x), b.op("where", b.op("isnan", y), x, y)
    return b.op(op, x, y)


@stands_in_for("hardtanh")
def hardtanh(b: Builder, node: PaddleNode) -> Value:
    return b.op("clip", node[0], min=node.attrs["t_min"], max=node.attrs["t_max"])


@stands_in_for("thresholded_relu")
def thresholded_relu(b: Builder, node: PaddleNode) -> Value:
    x, threshold, below = node[0], node.attrs["threshold"], node.attrs.get("value", 0)
    if not below:
        return b.op("thresholded_relu", x, threshold=threshold)
    passes = with_number(b, "greater_than", x, threshold)
    return b.op("where", passes, x, literal(b, below, x.dtype))


@stands_in_for("hardshrink", "softshrink")
def shrink(b: Builder, node: PaddleNode) -> Value:
    threshold = node.attrs["threshold"]
    bias = threshold if node.op == "softshrink" else 0.0
    return b.op("shrink", node[0], threshold=threshold, bias=bias)


@stands_in_for("tanh_shrink")
def tanh_shrink(b: Builder, node: PaddleNode) -> Value:
    return b.op("subtract", node[0], b.op("tanh", node[0]))


@stands_in_for("stanh")
def stanh(b: Builder, node: PaddleNode) -> Value:
    return scaled(b, b.op("tanh", scaled(b, node[0], node.attrs["scale_a"])), node.attrs["scale_b"])


@stands_in_for("logsigmoid")
def logsigmoid(b: Builder, node: PaddleNode) -> Value:
    return b.op("neg", b.op("softplus", b.op("neg", node[0])))


@stands_in_for("swiglu")
def swiglu(b: Builder, node: PaddleNode) -> Value:
    x = node[0]
    if node.has(1):
        gate, y = x, node[1]
    else:
        gate, y = b.ops("split", x, sections=[x.shape[-1] // 2] * 2, axis=-1)
    return b.op("multiply", b.op("silu", gate), y)
