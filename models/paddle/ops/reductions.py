"""Reductions, and searches and running sums along an axis."""

from xpusim.models.builder import Builder
from xpusim.models.graph import Value
from xpusim.models.paddle.lowering import PaddleNode, Results, lowers

_RENAMED = {"amax": "max", "amin": "min", "any": "max", "all": "min"}


@lowers("sum", "mean", "max", "min", *_RENAMED)
def reduce(b: Builder, node: PaddleNode) -> Value:
    x, op = node[0], _RENAMED.get(node.op, node.op)
    axes = node.ints(b, 1) if node.has(1) else node.attrs["axis"]
    dtype = node.dtype(x.dtype) if op == "sum" else x.dtype
    out = b.op(op, b.cast(x, dtype), axis=axes, keepdim=node.attrs["keepdim"])
    return b.cast(out, node.dtype(out.dtype)) if op == "sum" else out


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


@lowers("cumsum")
def cumsum(b: Builder, node: PaddleNode) -> Value:
    x = b.reshape(node[0], [node[0].size]) if node.attrs["flatten"] else node[0]
    attrs = {name: node.attrs[name] for name in ("exclusive", "reverse")}
    return b.op("cumsum", x, axis=node.number(b, 1), **attrs)
