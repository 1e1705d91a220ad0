"""Reductions, and searches and running sums along an axis."""

from math import inf
from typing import Any

from xpusim.memory import int64
from xpusim.models.builder import Builder
from xpusim.models.graph import Value
from xpusim.models.paddle.lowering import PaddleNode, Results, literal, lowers, stands_in_for
from xpusim.models.paddle.ops.formulas import with_number

_RENAMED = {"amax": "max", "amin": "min", "any": "max", "all": "min"}


@lowers("sum", "mean", "max", "min", "prod", *_RENAMED)
def reduce(b: Builder, node: PaddleNode) -> Value:
    x, op = node[0], _RENAMED.get(node.op, node.op)
    dtype = node.dtype(x.dtype) if op == "sum" else x.dtype
    out = b.op(op, b.cast(x, dtype), axis=_axes(b, node), keepdim=_keeps(node))
    return b.cast(
        out, node.dtype(out.dtype) if op == "sum" else dtype if op == "prod" else out.dtype
    )


def _axes(b: Builder, node: PaddleNode) -> Any:
    """None at all stands for every axis."""
    if node.attrs.get("reduce_all") or node.attrs.get("asvector") or not node[0].ndim:
        return []
    axes = node.ints(b, 1) if node.has(1) else node.attrs["axis"]
    return [axes] if isinstance(axes, int) else axes


def _keeps(node: PaddleNode) -> bool:
    return bool(node.attrs["keepdim" if "keepdim" in node.attrs else "keep_dim"])


@stands_in_for("mean_all")
def mean_all(b: Builder, node: PaddleNode) -> Value:
    return b.op("mean", node[0])


@stands_in_for("logsumexp")
def logsumexp(b: Builder, node: PaddleNode) -> Value:
    return b.op("logsumexp", node[0], axis=_axes(b, node), keepdim=_keeps(node))


@stands_in_for("p_norm", "frobenius_norm")
def p_norm(b: Builder, node: PaddleNode) -> Value:
    x, order = node[0], node.attrs.get("porder", 2)
    attrs = {"axis": _axes(b, node), "keepdim": _keeps(node)}
    if order == 2:
        return b.op("sqrt", b.op("sum", b.op("square", x), **attrs))
    if order == 0:
        return b.op("sum", b.op("abs", b.op("sign", x)), **attrs)
    x = b.op("abs", x)
    if order in (1, inf, -inf):
        return b.op({1: "sum", inf: "max", -inf: "min"}[order], x, **attrs)
    total = b.op("sum", with_number(b, "pow", x, order), **attrs)
    return with_number(b, "pow", total, 1 / order)


@stands_in_for("norm")
def norm(b: Builder, node: PaddleNode) -> Results:
    x = node[0]
    squares = b.op("sum", b.op("square", x), axis=[node.attrs["axis"]], keepdim=True)
    length = b.op("sqrt", with_number(b, "add", squares, node.attrs["epsilon"]))
    return [b.op("divide", x, length), length]


@lowers("argmax", "argmin")
def search(b: Builder, node: PaddleNode) -> Value:
    x, keep = node[0], node.attrs["keepdims"]
    if node.attrs["flatten"] or not x.ndim:
        index = b.reshape(b.op(node.op, b.reshape(x, [x.size])), [1] * x.ndim if keep else [])
    else:
        index = b.op(node.op, x, axis=node.number(b, 1), keepdim=keep)
    return b.cast(index, node.dtype(index.dtype))


@lowers("topk")
def topk(b: Builder, node: PaddleNode) -> Results:
    attrs = {name: node.attrs[name] for name in ("axis", "largest")}
    return list(b.ops("topk", node[0], k=node.number(b, 1), **attrs))


@stands_in_for("argsort")
def argsort(b: Builder, node: PaddleNode) -> Results:
    x, axis = node[0], node.attrs["axis"]
    return list(b.ops("topk", x, k=x.shape[axis], axis=axis, largest=node.attrs["descending"]))


@lowers("cumsum")
def cumsum(b: Builder, node: PaddleNode) -> Value:
    x = b.reshape(node[0], [node[0].size]) if node.attrs["flatten"] else node[0]
    attrs = {name: node.attrs[name] for name in ("exclusive", "reverse")}
    return b.op("cumsum", x, axis=node.number(b, 1), **attrs)


@stands_in_for("cumprod", "logcumsumexp")
def scan(b: Builder, node: PaddleNode) -> Value:
    x = b.reshape(node[0], [node[0].size]) if node.attrs.get("flatten") else node[0]
    attrs = {name: bool(node.attrs.get(name)) for name in ("exclusive", "reverse")}
    return b.op(node.op, x, axis=node.attrs["dim" if node.op == "cumprod" else "axis"], **attrs)


@stands_in_for("kthvalue")
def kthvalue(b: Builder, node: PaddleNode) -> Results:
    k, axis = node.attrs["k"], node.attrs["axis"]
    last = literal(b, [k - 1] if node.attrs["keepdim"] else k - 1, int64)
    least = b.ops("topk", node[0], k=k, axis=axis, largest=False)
    return [b.op("gather", each, last, axis=axis) for each in least]
