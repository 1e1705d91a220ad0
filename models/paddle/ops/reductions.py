"""Reductions, and searches and running sums along an axis."""

from xpusim.models.builder import Builder
from xpusim.models.graph import Value
from xpusim.models.paddle.lowering import PaddleNode, lowers

_RENAMED = {"amax": "max", "amin": "min", "any": "max", "all": "min"}


@lowers("sum", "mean", "max", "min", *_RENAMED)
def reduce(b: Builder, node: PaddleNode) -> Value:
    x, op = node[0], _RENAMED.get(node.op, node.op)
    axes = node.ints(b, 1) if node.has(1) else node.attrs["axis"]
    dtype = node.dtype(x.dtype) if op == "sum" else x.dtype
    out = b.op(op, b.cast(x, dtype), axis=axes, keepdim=node.attrs["keepdim"])
    return b.cast(out, node.dtype(out.dtype)) if op == "sum" else out
