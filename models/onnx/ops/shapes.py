"""Operators that launch nothing: constants, shapes and views."""

from math import prod

from xpusim.devices import InvalidArgument, Unimplemented
from xpusim.memory import float32, int64
from xpusim.models.builder import Builder
from xpusim.models.graph import Value
from xpusim.models.onnx.lowering import OnnxNode, lowers, normal_axis


@lowers("Constant")
def constant(b: Builder, node: OnnxNode) -> Value:
    ((kind, value),) = node.attrs.items()
    if isinstance(value, Value):
        return value
    if not kind.startswith(("value_float", "value_int")):
        raise Unimplemented(f"A constant given as {kind} is not supported.")
    return b.constant(value, float32 if "float" in kind else int64)


@lowers("Identity")
def identity(b: Builder, node: OnnxNode) -> Value:
    return node[0]


@lowers("Shape")
def shape(b: Builder, node: OnnxNode) -> Value:
    return b.constant(node[0].shape[node.attrs.get("start") : node.attrs.get("end")], int64)


@lowers("Size")
def size(b: Builder, node: OnnxNode) -> Value:
    return b.constant(node[0].size, int64)


@lowers("Reshape")
def reshape(b: Builder, node: OnnxNode) -> Value:
    x, dims = node[0], b.ints(node[1])
    if not node.attrs.get("allowzero"):
        dims = [dim or x.shape[axis] for axis, dim in enumerate(dims)]
    return b.reshape(x, dims)


@lowers("Flatten")
def flatten(b: Builder, node: OnnxNode) -> Value:
    x, axis = node[0], node.attrs.get("axis", 1)
    axis = axis if axis == x.ndim else normal_axis(axis, x.ndim)
    return b.reshape(x, (prod(x.shape[:axis]), prod(x.shape[axis:])))


@lowers("Squeeze")
def squeeze(b: Builder, node: OnnxNode) -> Value:
    x, named = node[0], node.ints(b, "axes", 1)
    if not named:
        return b.reshape(x, [dim for dim in x.shape if dim != 1])
    axes = {normal_axis(axis, x.ndim) for axis in named}
    if any(x.shape[axis] != 1 for axis in axes):
        raise InvalidArgument(f"The axes {named} are not all of length 1.")
    return b.reshape(x, [dim for axis, dim in enumerate(x.shape) if axis not in axes])


@lowers("Unsqueeze")
def unsqueeze(b: Builder, node: OnnxNode) -> Value:
    x, named = node[0], node.ints(b, "axes", 1) or []
    dims = list(x.shape)
    for axis in sorted(normal_axis(axis, x.ndim + len(named)) for axis in named):
        dims.insert(axis, 1)
    return b.reshape(x, dims)
