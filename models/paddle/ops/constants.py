"""Tensors made from attributes and shapes."""

from collections.abc import Sequence
from math import ceil, prod

import numpy as np

from xpusim.memory import DType, float32, int32, int64
from xpusim.memory.buffer import as_shape
from xpusim.models.builder import Builder
from xpusim.models.graph import Value
from xpusim.models.paddle.lowering import PaddleNode, literal, lowers, scalar, stands_in_for


@lowers("full")
def full(b: Builder, node: PaddleNode) -> Value:
    return _filled(b, literal(b, node.attrs["value"], node.dtype()), node.attrs["shape"])


@lowers("full_with_tensor")
def full_with_tensor(b: Builder, node: PaddleNode) -> Value:
    return _filled(b, scalar(b, node[0], node.dtype()), node.ints(b, 1))


@lowers("full_like")
def full_like(b: Builder, node: PaddleNode) -> Value:
    return _filled(b, scalar(b, node[1], node.dtype(node[0].dtype)), node[0].shape)


@stands_in_for("full_batch_size_like")
def full_batch_size_like(b: Builder, node: PaddleNode) -> Value:
    dims = list(node.attrs["shape"])
    dims[node.attrs["output_dim_idx"]] = node[0].shape[node.attrs["input_dim_idx"]]
    value = node.number(b, 1) if node.has(1) else node.attrs["value"]
    return _filled(b, literal(b, value, node.dtype()), dims)


@lowers("full_int_array")
def full_int_array(b: Builder, node: PaddleNode) -> Value:
    return literal(b, node.attrs["value"], node.dtype())


@lowers("assign_value", "assign_value_")
def assign_value(b: Builder, node: PaddleNode) -> Value:
    return literal(b, np.reshape(node.attrs["values"], node.attrs["shape"]), node.dtype())


@lowers("shape", "shape64")
def shape(b: Builder, node: PaddleNode) -> Value:
    return literal(b, node[0].shape, int64 if node.op == "shape64" else int32)


@stands_in_for("numel")
def numel(b: Builder, node: PaddleNode) -> Value:
    return literal(b, node[0].size, int64)


@lowers("arange")
def arange(b: Builder, node: PaddleNode) -> Value:
    start, end, step = (node.number(b, position) for position in range(3))
    count = max(0, ceil((end - start) / step))
    return counted(b, count, node.dtype(node[0].dtype), start, step)


@stands_in_for("linspace")
def linspace(b: Builder, node: PaddleNode) -> Value:
    start, stop, count = (node.number(b, position) for position in range(3))
    return counted(b, count, node.dtype(), start, (stop - start) / max(1, count - 1))


@stands_in_for("eye")
def eye(b: Builder, node: PaddleNode) -> Value:
    rows, columns = (int(node.number(b, position)) for position in range(2))
    columns = rows if columns == -1 else columns
    column = b.reshape(counted(b, rows, int64), (rows, 1))
    return b.cast(b.op("equal", column, counted(b, columns, int64)), node.dtype())


@stands_in_for("one_hot")
def one_hot(b: Builder, node: PaddleNode) -> Value:
    return b.op("one_hot", node[0], literal(b, [0, 1], float32), depth=int(node.number(b, 1)))


def counted(b: Builder, count: int, dtype: DType, start: float = 0, step: float = 1) -> Value:
    """A progression, which takes no memory until it is read."""
    shape = as_shape([count])
    return b.weight(
        b.layer, shape, dtype, lambda: (start + step * np.arange(count)).astype(dtype.numpy)
    )


def _filled(b: Builder, element: Value, dims: Sequence[int]) -> Value:
    shape = as_shape(dims)
    if element.cached is None:
        return b.op("expand", element, shape=shape)
    if prod(shape) == 1:
        return literal(b, element.cached.reshape(shape), element.dtype)
    return b.op("full", shape=shape, value=element.cached.item(), dtype=element.dtype.name)
