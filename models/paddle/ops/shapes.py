"""Views, and operators that only move values."""

from math import prod

from xpusim.kernels.enforce import enforce
from xpusim.models.builder import Builder
from xpusim.models.graph import Value
from xpusim.models.onnx.lowering import normal_axis
from xpusim.models.paddle.lowering import PaddleNode, Results, lowers, stands_in_for
from xpusim.models.paddle.ops.indexing import broadcast, slice_bounds

_PAD_MODES = {"replicate": "edge", "circular": "wrap"}


@lowers("builtin.combine")
def combine(b: Builder, node: PaddleNode) -> Results:
    return [tuple(node[position] for position in range(len(node.inputs)))]


@lowers("builtin.split")
def unpack(b: Builder, node: PaddleNode) -> Results:
    return list(node.tensors(0))


@lowers("builtin.absent")
def absent(b: Builder, node: PaddleNode) -> Results:
    return [None]


@lowers("reshape")
def reshape(b: Builder, node: PaddleNode) -> Value:
    x, dims = node[0], node.ints(b, 1)
    copies_zeros = x.size or -1 in dims
    return b.reshape(x, [d or x.shape[i] for i, d in enumerate(dims)] if copies_zeros else dims)


@lowers("flatten")
def flatten(b: Builder, node: PaddleNode) -> Value:
    dims = node[0].shape or (1,)
    first, last = (normal_axis(node.attrs[end], len(dims)) for end in ("start_axis", "stop_axis"))
    return b.reshape(node[0], (*dims[:first], prod(dims[first : last + 1]), *dims[last + 1 :]))


@lowers("squeeze")
def squeeze(b: Builder, node: PaddleNode) -> Value:
    """Paddle leaves alone an axis that is named but longer than 1."""
    x = node[0]
    axes = [normal_axis(axis, max(1, x.ndim)) for axis in node.ints(b, 1)] or range(x.ndim)
    return b.reshape(x, [dim for axis, dim in enumerate(x.shape) if dim != 1 or axis not in axes])


@lowers("unsqueeze")
def unsqueeze(b: Builder, node: PaddleNode) -> Value:
    """Each axis counts in the shape that those before it have made."""
    dims = list(node[0].shape)
    for axis in node.ints(b, 1):
        dims.insert(normal_axis(axis, len(dims) + 1), 1)
    return b.reshape(node[0], dims)


@lowers("transpose")
def transpose(b: Builder, node: PaddleNode) -> Value:
    return b.transpose(node[0], [normal_axis(axis, node[0].ndim) for axis in node.attrs["perm"]])


@lowers("concat")
def concat(b: Builder, node: PaddleNode) -> Value:
    return b.op("concat", node.tensors(0), axis=node.number(b, 1))


@lowers("stack")
def stack(b: Builder, node: PaddleNode) -> Value:
    xs = node.tensors(0)
    axis = normal_axis(node.attrs["axis"], xs[0].ndim + 1)
    layers = [b.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in xs]
    return b.op("concat", layers, axis=axis)


@lowers("split")
def split(b: Builder, node: PaddleNode) -> Results:
    x, asked, axis = node[0], node.ints(b, 1), normal_axis(node.number(b, 2), node[0].ndim)
    rest = x.shape[axis] - sum(length for length in asked if length != -1)
    sections = [rest if length == -1 else length for length in asked]
    return [b.ops("split", x, sections=sections, axis=axis)]


@lowers("split_with_num")
def split_evenly(b: Builder, node: PaddleNode) -> Results:
    x, count, axis = node[0], node.attrs["num"], normal_axis(node.number(b, 1), node[0].ndim)
    length = x.shape[axis]
    enforce(0 < count <= length, f"An axis of {length} has no {count} parts.")
    return [b.ops("split", x, sections=[length // count] * count, axis=axis)]


@lowers("unbind")
@stands_in_for("unstack")
def unbind(b: Builder, node: PaddleNode) -> Results:
    x, axis = node[0], normal_axis(node.attrs["axis"], node[0].ndim)
    parts = b.ops("split", x, sections=[1] * x.shape[axis], axis=axis)
    return [tuple(b.reshape(part, x.shape[:axis] + x.shape[axis + 1 :]) for part in parts)]


@lowers("slice", "strided_slice")
def take_slice(b: Builder, node: PaddleNode) -> Value:
    indexed = node.attrs.get("decrease_axis", ())
    starts, ends, steps = slice_bounds(b, node, 1, indexed)
    out = b.op("slice", node[0], axes=node.attrs["axes"], starts=starts, ends=ends, strides=steps)
    return b.reshape(out, [dim for axis, dim in enumerate(out.shape) if axis not in indexed])


@lowers("gather", "index_select")
def gather(b: Builder, node: PaddleNode) -> Value:
    index = node[1]
    axis = node.number(b, 2) if node.has(2) else node.attrs["axis"]
    index = b.reshape(index, index.shape[:1])  # it may come as a column
    return b.op("gather", node[0], index, axis=axis)


@lowers("gather_nd")
def gather_nd(b: Builder, node: PaddleNode) -> Value:
    return b.op("gather_nd", node[0], node[1])


@lowers("expand")
def expand(b: Builder, node: PaddleNode) -> Value:
    x, dims = node[0], node.ints(b, 1)
    shape = tuple(x.shape[i - len(dims)] if dim == -1 else dim for i, dim in enumerate(dims))
    return broadcast(b, x, shape)


@stands_in_for("expand_as")
def expand_as(b: Builder, node: PaddleNode) -> Value:
    return broadcast(
        b, node[0], node[1].shape if node.has(1) else tuple(node.attrs["target_shape"])
    )


@stands_in_for("meshgrid")
def meshgrid(b: Builder, node: PaddleNode) -> Results:
    xs = node.tensors(0)
    shape = tuple(x.size for x in xs)
    lines = (b.reshape(x, (x.size, *[1] * (len(xs) - 1 - axis))) for axis, x in enumerate(xs))
    return [tuple(broadcast(b, line, shape) for line in lines)]


@lowers("tile")
def tile(b: Builder, node: PaddleNode) -> Value:
    x, times = node[0], node.ints(b, 1)
    x = b.reshape(x, (*[1] * (len(times) - x.ndim), *x.shape))
    return b.op("tile", x, repeat_times=[1] * (x.ndim - len(times)) + times)


@lowers("tril", "triu")
def triangle(b: Builder, node: PaddleNode) -> Value:
    return b.op(node.op, node[0], diagonal=node.attrs["diagonal"])


@lowers("pad")
def pad(b: Builder, node: PaddleNode) -> Value:
    pads = node.attrs["paddings"]
    return b.op("pad", node[0], before=pads[::2], after=pads[1::2], value=node.number(b, 1))


@lowers("pad3d")
def pad3d(b: Builder, node: PaddleNode) -> Value:
    """Its paddings start at the last axis of the image: left, right, top, bottom, front, back."""
    pads, last = node.ints(b, 1), node.attrs["data_format"] == "NDHWC"
    before, after = (
        [0, *side, 0] if last else [0, 0, *side] for side in (pads[-2::-2], pads[::-2])
    )
    mode, value = _PAD_MODES.get(node.attrs["mode"], node.attrs["mode"]), node.attrs["pad_value"]
    return b.op("pad", node[0], before=before, after=after, mode=mode, value=value)
