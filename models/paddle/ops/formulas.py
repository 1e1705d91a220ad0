"""Elementwise operators that the registry lacks, as a few that it has."""

from functools import partial, reduce
from math import inf, log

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


@stands_in_for("log1p")
def log1p(b: Builder, node: PaddleNode) -> Value:
    """x makes up for what 1 + x rounds away."""
    x = node[0]
    total = with_number(b, "add", x, 1)
    lost = b.op("subtract", x, with_number(b, "subtract", total, 1))
    is_small = with_number(b, "less_than", b.op("abs", x), 0.125)
    return b.op("add", b.op("log", total), b.op("where", is_small, lost, literal(b, 0, x.dtype)))


@stands_in_for("expm1")
def expm1(b: Builder, node: PaddleNode) -> Value:
    """As tanh(x / 2) * (exp(x) + 1), in which nothing cancels."""
    total = with_number(b, "add", b.op("exp", node[0]), 1)
    return b.op("multiply", b.op("tanh", scaled(b, node[0], 0.5)), total)


@stands_in_for("tan")
def tan(b: Builder, node: PaddleNode) -> Value:
    return b.op("divide", b.op("sin", node[0]), b.op("cos", node[0]))


@stands_in_for("hardtanh")
def hardtanh(b: Builder, node: PaddleNode) -> Value:
    return b.op("clip", node[0], min=node.attrs["t_min"], max=node.attrs["t_max"])


@stands_in_for("hardshrink", "thresholded_relu")
def above_threshold(b: Builder, node: PaddleNode) -> Value:
    x = node[0]
    level = b.op("abs", x) if node.op == "hardshrink" else x
    passes = with_number(b, "greater_than", level, node.attrs["threshold"])
    return b.op("where", passes, x, literal(b, node.attrs.get("value", 0), x.dtype))


@stands_in_for("softshrink")
def softshrink(b: Builder, node: PaddleNode) -> Value:
    x, threshold = node[0], node.attrs["threshold"]
    return b.op("subtract", x, b.op("clip", x, min=-threshold, max=threshold))


@stands_in_for("tanh_shrink")
def tanh_shrink(b: Builder, node: PaddleNode) -> Value:
    return b.op("subtract", node[0], b.op("tanh", node[0]))


@stands_in_for("celu")
def celu(b: Builder, node: PaddleNode) -> Value:
    alpha = node.attrs["alpha"]
    return scaled(b, b.op("elu", scaled(b, node[0], 1 / alpha), alpha=1.0), alpha)


@stands_in_for("stanh")
def stanh(b: Builder, node: PaddleNode) -> Value:
    return scaled(b, b.op("tanh", scaled(b, node[0], node.attrs["scale_a"])), node.attrs["scale_b"])


@stands_in_for("logsigmoid")
def logsigmoid(b: Builder, node: PaddleNode) -> Value:
    return b.op("neg", b.op("softplus", b.op("neg", node[0])))


@stands_in_for("softsign")
def softsign(b: Builder, node: PaddleNode) -> Value:
    return b.op("divide", node[0], with_number(b, "add", b.op("abs", node[0]), 1))


@stands_in_for("swiglu")
def swiglu(b: Builder, node: PaddleNode) -> Value:
    x = node[0]
    if node.has(1):
        gate, y = x, node[1]
    else:
        gate, y = b.ops("split", x, sections=[x.shape[-1] // 2] * 2, axis=-1)
    return b.op("multiply", b.op("silu", gate), y)
