"""Operators that draw random numbers, from the node's seed or else from its name."""

import zlib

from xpusim.kernels.enforce import enforce
from xpusim.memory import float32, float64
from xpusim.models.builder import Builder
from xpusim.models.graph import Value
from xpusim.models.paddle.lowering import PaddleNode, stands_in_for

# It stands for 0, which has no logarithm.
_LEAST = 1e-37


@stands_in_for("gaussian")
def gaussian(b: Builder, node: PaddleNode) -> Value:
    attrs = {"mean": node.attrs["mean"], "scale": node.attrs["std"], "dtype": node.dtype().name}
    return _drawn(b, node, "random_normal", shape=node.ints(b, 0), **attrs)


@stands_in_for("uniform")
def uniform(b: Builder, node: PaddleNode) -> Value:
    enforce(not node.attrs.get("diag_num"), "diag_num is not supported; export it without.")
    attrs = {"low": node.number(b, 1), "high": node.number(b, 2), "dtype": node.dtype().name}
    return _drawn(b, node, "random_uniform", shape=node.ints(b, 0), **attrs)


@stands_in_for("randint")
def randint(b: Builder, node: PaddleNode) -> Value:
    low, high = node.attrs["low"], node.attrs["high"]
    # float32 would favour some numbers of a wide range.
    dtype = float32 if max(-low, high) <= 2**16 else float64
    attrs = {"low": low, "high": high, "dtype": dtype.name}
    draws = _drawn(b, node, "random_uniform", shape=node.ints(b, 0), **attrs)
    return b.cast(b.op("floor", draws), node.dtype())


@stands_in_for("randperm")
def randperm(b: Builder, node: PaddleNode) -> Value:
    keys = _drawn(b, node, "random_uniform", shape=[node.attrs["n"]])
    return b.cast(b.ops("topk", keys, k=keys.size)[1], node.dtype())


@stands_in_for("bernoulli")
def bernoulli(b: Builder, node: PaddleNode) -> Value:
    x = node[0]
    draws = _drawn(b, node, "random_uniform", shape=x.shape, dtype=x.dtype.name)
    return b.cast(b.op("less_than", draws, x), x.dtype)


@stands_in_for("multinomial")
def multinomial(b: Builder, node: PaddleNode) -> Value:
    x, count = b.cast(node[0], float32), int(node.number(b, 1))
    if node.attrs["replacement"] or count == 1:
        logits = b.op("log", b.op("clip", b.reshape(x, (-1, x.shape[-1])), min=_LEAST))
        classes = _drawn(b, node, "draw_classes", logits, count=count)
        return b.reshape(classes, (*x.shape[:-1], count))
    # The classes that come first, when each waits an exponential time at the rate of its chance.
    draws = _drawn(b, node, "random_uniform", shape=x.shape, low=_LEAST)
    return b.ops("topk", b.op("divide", x, b.op("log", draws)), k=count, largest=False)[1]


def _drawn(b: Builder, node: PaddleNode, op: str, *operands: Value, **attrs: object) -> Value:
    earlier = sum(each.layer == b.layer for each in b.nodes)  # each round of a loop draws anew
    seed = zlib.crc32(repr(node.attrs.get("seed") or (b.layer, earlier)).encode())
    out = b.op(op, *operands, seed=seed, **attrs)
    out.constant = False  # Paddle draws afresh in each run, so the work must not be folded away
    return out
