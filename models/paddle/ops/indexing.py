"""Reading and writing at the places that indices or slices name."""

from collections.abc import Sequence
from math import prod

import numpy as np

from xpusim.devices import Unimplemented
from xpusim.memory import int64
from xpusim.memory.buffer import as_shape
from xpusim.models.builder import Builder
from xpusim.models.graph import Value
from xpusim.models.onnx.lowering import normal_axis
from xpusim.models.paddle.lowering import PaddleNode, literal, lowers, stands_in_for
from xpusim.numerics.arrays import Array, Shape

_MERGES = {"multiply": "mul", "amax": "max", "amin": "min"}


def broadcast(b: Builder, x: Value, shape: Shape) -> Value:
    return x if x.shape == shape else b.op("expand", x, shape=shape)


def slice_bounds(
    b: Builder, node: PaddleNode, first: int, dropped: Sequence[int]
) -> tuple[list[int], list[int], list[int]]:
    """The starts, ends and steps in the inputs from `first` on, as Python would write them."""
    starts, ends = node.ints(b, first), node.ints(b, first + 1)
    steps = node.ints(b, first + 2) if node.has(first + 2) else []
    for i, (axis, start, end) in enumerate(zip(node.attrs["axes"], starts, ends, strict=True)):
        if axis in dropped and (start, end) == (-1, 0):  # x[i] ends at i + 1
            ends[i] = node[0].shape[axis]
        elif end == -1 and steps and steps[i] < 0 and node.attrs.get("minus_one_is_before_first"):
            ends[i] = -1 - node[0].shape[axis]
    return starts, ends, steps


@lowers("take_along_axis")
@stands_in_for("index_sample")
def take_along_axis(b: Builder, node: PaddleNode) -> Value:
    return b.op("take_along_axis", node[0], node[1], axis=node.attrs.get("axis", 1))


@lowers("put_along_axis")
def put_along_axis(b: Builder, node: PaddleNode) -> Value:
    x, index, updates, axis = node[0], node[1], node[2], node.attrs["axis"]
    merge = _MERGES.get(node.attrs["reduce"], node.attrs["reduce"])
    if updates.ndim == index.ndim and updates.size > index.size:
        axes = range(index.ndim)
        updates = b.op("slice", updates, axes=axes, starts=[0] * index.ndim, ends=index.shape)
    updates = broadcast(b, updates, index.shape)
    if merge != "assign" and not node.attrs.get("include_self", True):
        if merge == "mean":
            raise Unimplemented("A mean needs include_self; export it as a sum and a count.")
        # Any of the updates will do to start a max or a min.
        neutral = literal(b, merge == "mul", x.dtype)
        first = updates if merge in ("max", "min") else broadcast(b, neutral, index.shape)
        x = b.op("put_along_axis", x, index, first, axis=axis)
    return b.op("put_along_axis", x, index, updates, axis=axis, reduce=merge)


@stands_in_for("scatter")
def scatter(b: Builder, node: PaddleNode) -> Value:
    """Without `overwrite`, a row becomes the sum of its updates."""
    x, rows = node[0], b.reshape(node[1], (node[1].size, 1))
    updates = b.reshape(node[2], (rows.size, *x.shape[1:]))
    if node.attrs["overwrite"]:
        return b.op("scatter_nd", x, rows, updates)
    x = b.op("scatter_nd", x, rows, broadcast(b, literal(b, 0, x.dtype), updates.shape))
    return b.op("scatter_nd", x, rows, updates, reduce="add")


@stands_in_for("scatter_nd_add")
def scatter_nd_add(b: Builder, node: PaddleNode) -> Value:
    return b.op("scatter_nd", node[0], node[1], node[2], reduce="add")


@stands_in_for("set_value", "set_value_")
def set_value(b: Builder, node: PaddleNode) -> Value:
    values = np.reshape(node.attrs["values"], node.attrs["shape"])
    return _assign_slice(b, node, literal(b, values, node[0].dtype), 1)


@stands_in_for("set_value_with_tensor", "set_value_with_tensor_")
def set_value_with_tensor(b: Builder, node: PaddleNode) -> Value:
    return _assign_slice(b, node, b.cast(node[1], node[0].dtype), 2)


def _assign_slice(b: Builder, node: PaddleNode, values: Value, first_bound: int) -> Value:
    x = node[0]
    axes = [normal_axis(axis, x.ndim) for axis in node.attrs["axes"]]
    dropped = node.attrs.get("decrease_axes", ())
    starts, ends, steps = slice_bounds(b, node, first_bound, dropped)
    spans = [range(dim) for dim in x.shape]
    for axis, start, end, step in zip(axes, starts, ends, steps or [1] * len(axes), strict=True):
        spans[axis] = spans[axis][start:end:step]
    shape = tuple(map(len, spans))
    if not prod(shape):
        return x
    # The values broadcast to the slice as Python sees it: less the integers, and with each None.
    seen: list[int] = []
    added = set(node.attrs.get("none_axes", ()))
    for axis, dim in enumerate(shape):
        while len(seen) + sum(each < axis for each in dropped) in added:
            added.remove(len(seen) + sum(each < axis for each in dropped))
            seen.append(1)
        seen += [dim] * (axis not in dropped)
    seen += [1] * len(added)
    values = b.reshape(values, values.shape[max(0, values.ndim - len(seen)) :])
    values = b.reshape(broadcast(b, values, tuple(seen)), shape)
    if not axes:
        return values
    leading = spans[: max(axes) + 1]

    def coordinates() -> Array:
        return np.stack(np.meshgrid(*leading, indexing="ij"), -1).astype(np.int64)

    index = b.weight(b.layer, (*map(len, leading), len(leading)), int64, coordinates)
    return b.op("scatter_nd", x, index, values)


@stands_in_for("flip")
def flip(b: Builder, node: PaddleNode) -> Value:
    x = node[0]
    axes = [normal_axis(axis, x.ndim) for axis in node.attrs["axis"]]
    ends, back = [-1 - x.shape[axis] for axis in axes], [-1] * len(axes)
    return b.op("slice", x, axes=axes, starts=back, ends=ends, strides=back)


@stands_in_for("roll")
def roll(b: Builder, node: PaddleNode) -> Value:
    axes = node.attrs["axis"]
    x = node[0] if axes else b.reshape(node[0], [node[0].size])
    for axis, shift in zip(axes or [0], node.ints(b, 1), strict=True):
        length = x.shape[axis]
        if tail := shift % max(1, length):
            parts = b.ops("split", x, sections=[length - tail, tail], axis=axis)
            x = b.op("concat", parts[::-1], axis=axis)
    return b.reshape(x, node[0].shape)


@stands_in_for("repeat_interleave")
def repeat_interleave(b: Builder, node: PaddleNode) -> Value:
    x, repeats = node[0], node.attrs["repeats"]
    axis = normal_axis(node.attrs["axis"], x.ndim)
    outer, length, inner = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    x = b.reshape(x, (*outer, length, 1, *inner))
    x = broadcast(b, x, as_shape((*outer, length, repeats, *inner)))
    return b.reshape(x, (*outer, length * repeats, *inner))
