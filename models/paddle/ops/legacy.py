"""Operators of Paddle 1 and 2 that differ from their successors in more than names."""

from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from xpusim.kernels.ops.resize import scaled_size
from xpusim.memory.dtypes import float64, int64
from xpusim.models.builder import Builder
from xpusim.models.graph import Argument, Value
from xpusim.models.onnx.ops.products import product, scaled
from xpusim.models.paddle.lowering import LOWERINGS, PaddleNode, Results, literal, lowers, scalar
from xpusim.models.paddle.ops.images import INTERPOLATIONS, is_channels_last

# Before Paddle 2.6 an attribute held one type, so a list of values had one for each.
_VALUES = ("values", *(f"{kind}_values" for kind in ("fp32", "fp64", "fp16", "int32", "int64")))


def _as(b: Builder, node: PaddleNode, op: str, *inputs: Argument, **attrs: Any) -> Results:
    """What another lowering gives, with these inputs if any, and these attributes besides."""
    return LOWERINGS[op](b, PaddleNode(op, [*inputs] or node.inputs, node.attrs | attrs))


@lowers("legacy.attribute")
def attribute(b: Builder, node: PaddleNode) -> Value:
    """One that Paddle 3 takes as a tensor."""
    values = np.asarray(node.attrs["value"])
    return literal(b, values, float64 if values.size and values.dtype.kind == "f" else int64)


@lowers("legacy.at_least_1d")
def at_least_1d(b: Builder, node: PaddleNode) -> Value:
    return b.reshape(node[0], node[0].shape or (1,))


@lowers("legacy.fill_constant")
def fill_constant(b: Builder, node: PaddleNode) -> Results:
    """`value` is a float32, so the text of the number comes first."""
    value = node.attrs["value"]
    if text := node.attrs.get("str_value"):
        value = int(text) if str(text).lstrip("-").isdecimal() else float(text)
    element = node.optional(0) or literal(b, value, node.dtype())
    return _as(b, node, "full_with_tensor", element, node.inputs[1])


@lowers("legacy.assign_value")
def assign_value(b: Builder, node: PaddleNode) -> Results:
    return _as(b, node, "assign_value", values=_values(node))


@lowers("legacy.set_value")
def set_value(b: Builder, node: PaddleNode) -> Results:
    if node.has(1):
        return _as(b, node, "set_value_with_tensor")
    return _as(b, node, "set_value", node[0], *node.inputs[2:], values=_values(node))


def _values(node: PaddleNode) -> Any:
    return next(filter(None, map(node.attrs.get, (*_VALUES, "bool_values"))), [])


@lowers("legacy.hard_swish")
def hard_swish(b: Builder, node: PaddleNode) -> Value:
    x, (top, scale, offset) = node[0], (node.attrs[n] for n in ("threshold", "scale", "offset"))
    if (top, scale, offset) == (6, 6, 3):
        return b.op("hardswish", x)
    gate = b.op("clip", b.op("add", x, literal(b, offset, x.dtype)), min=0, max=top)
    return scaled(b, b.op("multiply", x, gate), 1 / scale)


@lowers("legacy.relu6")
def relu6(b: Builder, node: PaddleNode) -> Value:
    top = node.attrs["threshold"]
    return b.op("relu6", node[0]) if top == 6 else b.op("clip", node[0], min=0, max=top)


@lowers("legacy.swish")
def swish(b: Builder, node: PaddleNode) -> Value:
    x, beta = node[0], node.attrs["beta"]
    return (
        b.op("silu", x) if beta == 1 else b.op("multiply", x, b.op("sigmoid", scaled(b, x, beta)))
    )


@lowers("legacy.pow")
def power(b: Builder, node: PaddleNode) -> Value:
    return b.op("pow", node[0], scalar(b, node[1], node[0].dtype))


@lowers("legacy.matmul")
def matmul(b: Builder, node: PaddleNode) -> Value:
    transposed = (bool(node.attrs.get(name)) for name in ("transpose_x", "transpose_y"))
    return scaled(b, product(b, node[0], node[1], *transposed), node.attrs.get("alpha", 1))


@lowers("legacy.mul")
def mul(b: Builder, node: PaddleNode) -> Value:
    """A product of two tensors, each seen as a matrix."""
    x, y = node[0], node[1]
    rows, inner = x.shape[: node.attrs["x_num_col_dims"]], node.attrs["y_num_col_dims"]
    k, columns = prod(y.shape[:inner]), y.shape[inner:]
    out = product(b, b.reshape(x, (*rows, k)), b.reshape(y, (k, prod(columns))))
    return b.reshape(out, (*rows, *columns))


@lowers("legacy.lookup_table")
def lookup_table(b: Builder, node: PaddleNode) -> Results:
    """Its ids end in an axis of 1."""
    return _as(b, node, "embedding", b.reshape(node[0], node[0].shape[:-1]), node[1])


@lowers("legacy.flatten")
def flatten(b: Builder, node: PaddleNode) -> Value:
    dims, axis = node[0].shape, node.attrs["axis"]
    return b.reshape(node[0], (prod(dims[:axis]), prod(dims[axis:])))


@lowers("legacy.split")
def split(b: Builder, node: PaddleNode) -> Results:
    if node.attrs.get("num"):
        return _as(b, node, "split_with_num", node[0], node[2])
    return _as(b, node, "split")


@lowers("legacy.tril_triu")
def triangle(b: Builder, node: PaddleNode) -> Results:
    return _as(b, node, "tril" if node.attrs["lower"] else "triu")


@lowers("legacy.pad2d")
def pad2d(b: Builder, node: PaddleNode) -> Value:
    """Its paddings are top, bottom, left and right."""
    pads = node.ints(b, 1)
    before, after = (
        [0, *side, 0] if is_channels_last(node) else [0, 0, *side]
        for side in (pads[::2], pads[1::2])
    )
    mode, value = node.attrs["mode"], node.attrs["pad_value"]
    return b.op("pad", node[0], before=before, after=after, mode=mode, value=value)


@lowers(*(f"legacy.{op}" for op in INTERPOLATIONS))
def interpolate(b: Builder, node: PaddleNode) -> Results:
    """It has one scale, which decides the size and has no part in the coordinates."""
    x, op = node[0], node.op.removeprefix("legacy.")
    scale = node.number(b, 3) if node.has(3) else node.attrs["scale"]
    if scale > 0 and not (node.has(1) or node.has(2)):
        image = x.shape[1:-1] if is_channels_last(node) else x.shape[2:]
        sizes = literal(b, [scaled_size(pixels, scale) for pixels in image], int64)
        node = replace(node, inputs=[x, sizes])
    return _as(b, node, op, *node.inputs[:3], scale=[])
