"""Reductions, running sums, and the positions of extremes."""

from math import inf

import numpy as np

from xpusim.memory import DType, float32, float64
from xpusim.memory.dtypes import bool_
from xpusim.models.builder import Builder
from xpusim.models.graph import Value
from xpusim.models.onnx.lowering import OnnxNode, lowers, normal_axis

_REDUCERS = {
    "ReduceSum": "sum",
    "ReduceMean": "mean",
    "ReduceMax": "max",
    "ReduceMin": "min",
    "ReduceProd": "prod",
}


@lowers(*_REDUCERS)
def reduction(b: Builder, node: OnnxNode) -> Value:
    return _reduce(b, node, _REDUCERS[node.op_type], node[0])


@lowers("ReduceL1")
def reduce_l1(b: Builder, node: OnnxNode) -> Value:
    return _reduce(b, node, "sum", b.op("abs", node[0]))


@lowers("ReduceSumSquare")
def reduce_sum_square(b: Builder, node: OnnxNode) -> Value:
    return _reduce(b, node, "sum", b.op("square", node[0]))


@lowers("ReduceL2")
def reduce_l2(b: Builder, node: OnnxNode) -> Value:
    x = node[0]
    # The squares can overflow a type that holds their root with ease.
    wide = b.cast(x, float32 if x.dtype.is_float and x.dtype is not float64 else float64)
    return b.cast(b.op("sqrt", _reduce(b, node, "sum", b.op("square", wide))), x.dtype)


@lowers("ReduceLogSum", "ReduceLogSumExp")
def reduce_log(b: Builder, node: OnnxNode) -> Value:
    x = node[0]
    wide = x if x.dtype.is_float else b.cast(x, float64)
    if node.op_type == "ReduceLogSum":
        return b.cast(b.op("log", _reduce(b, node, "sum", wide)), x.dtype)
    return b.cast(_reduce(b, node, "logsumexp", wide), x.dtype)


@lowers("ArgMax", "ArgMin")
def position(b: Builder, node: OnnxNode) -> Value:
    return b.op(
        node.op_type.lower(),
        node[0],
        axis=normal_axis(node.attrs.get("axis", 0), node[0].ndim),
        keepdim=bool(node.attrs.get("keepdims", 1)),
        last=bool(node.attrs.get("select_last_index")),
    )


@lowers("TopK")
def top_k(b: Builder, node: OnnxNode) -> tuple[Value, ...]:
    """The order is free where `sorted` is 0, so the result is always sorted."""
    (k,) = [node.attrs["k"]] if "k" in node.attrs else b.ints(node[1])
    axis = normal_axis(node.attrs.get("axis", -1), node[0].ndim)
    return b.ops("topk", node[0], k=k, axis=axis, largest=bool(node.attrs.get("largest", 1)))


@lowers("CumSum", "CumProd")
def cumsum(b: Builder, node: OnnxNode) -> Value:
    (axis,) = b.ints(node[1])
    flags = {name: bool(node.attrs.get(name)) for name in ("exclusive", "reverse")}
    return b.op(node.op_type.lower(), node[0], axis=normal_axis(axis, node[0].ndim), **flags)


@lowers("LogCumSumExp")
def log_cumsum_exp(b: Builder, node: OnnxNode) -> Value:
    return b.op("logcumsumexp", node[0], axis=normal_axis(node.attrs.get("axis", 0), node[0].ndim))


def _reduce(b: Builder, node: OnnxNode, op: str, x: Value) -> Value:
    named, keep = node.ints(b, "axes", 1), bool(node.attrs.get("keepdims", 1))
    if not x.ndim or (not named and node.attrs.get("noop_with_empty_axes")):
        return x
    axes = sorted({normal_axis(axis, x.ndim) for axis in named or range(x.ndim)})
    if op in ("max", "min") and not all(x.shape[axis] for axis in axes):
        shape = [1 if i in axes else n for i, n in enumerate(x.shape) if keep or i not in axes]
        lowest, highest = _limits(x.dtype)
        value = lowest if op == "max" else highest
        return b.op("full", shape=shape, value=value, dtype=x.dtype.name)
    return b.cast(b.op(op, x, axis=axes, keepdim=keep), x.dtype)


def _limits(dtype: DType) -> tuple[float, float]:
    if dtype.is_float:
        return -inf, inf
    return (0, 1) if dtype is bool_ else (np.iinfo(dtype.numpy).min, np.iinfo(dtype.numpy).max)
