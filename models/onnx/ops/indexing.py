"""Operators that make, join, cut, pad, index or rearrange tensors."""

from math import ceil, prod

import numpy as np

from xpusim.devices import InvalidArgument
from xpusim.kernels.enforce import checked_broadcast, enforce
from xpusim.memory.buffer import as_shape
from xpusim.models.builder import Builder
from xpusim.models.graph import Value
from xpusim.models.onnx.lowering import OnnxNode, lowers, normal_axis
from xpusim.numerics.arrays import Array


@lowers("ConstantOfShape")
def constant_of_shape(b: Builder, node: OnnxNode) -> Value:
    element = node.attrs.get("value") or b.constant(np.float32(0))
    value = b.known(element).item()
    return b.op("full", shape=b.ints(node[0]), value=value, dtype=element.dtype.name)


@lowers("Range")
def arange(b: Builder, node: OnnxNode) -> Value:
    """Its length needs the values of all its inputs, so it is always a constant."""
    dtype = node[0].dtype
    start, limit, delta = (b.known(node[position]).item() for position in range(3))
    enforce(delta, "Its delta is 0, so it would never end.")
    count = ceil((limit - start) / delta) if dtype.is_float else -((start - limit) // delta)
    shape = as_shape(max(count, 0))

    def load() -> Array:
        values: Array = start + np.arange(shape[0]) * delta
        return values.astype(dtype.numpy)

    return b.weight(b.layer, shape, dtype, load)


@lowers("Concat")
def concat(b: Builder, node: OnnxNode) -> Value:
    axis = normal_axis(node.attrs["axis"], max(x.ndim for x in node.given))
    # PyTorch exports an empty cache as a list of no elements, whatever it is joined to.
    parts = [x for x in node.given if x.shape != (0,) and x.shape[axis]] or node.given
    return parts[0] if len(parts) == 1 else b.op("concat", parts, axis=axis)


@lowers("Split")
def split(b: Builder, node: OnnxNode) -> tuple[Value, ...]:
    x, count = node[0], len(node.output_names)
    axis = normal_axis(node.attrs.get("axis", 0), x.ndim)
    length, sections = x.shape[axis], node.ints(b, "split", 1)
    if not sections:
        enforce(
            "num_outputs" in node.attrs or length % count == 0,
            f"An axis of {length:,} does not split into {count} equal parts.",
        )
        parts = node.attrs.get("num_outputs", count)
        each = -(-length // parts)
        sections = [min(each, max(0, length - i * each)) for i in range(min(parts, count + 1))]
    enforce(len(sections) == count, f"It has {count} outputs, but not that many parts.")
    return (x,) if sections == [length] else b.ops("split", x, sections=sections, axis=axis)


@lowers("Slice")
def strided_slice(b: Builder, node: OnnxNode) -> Value:
    x, starts, ends = node[0], node.ints(b, "starts", 1) or [], node.ints(b, "ends", 2) or []
    axes = [normal_axis(axis, x.ndim) for axis in node.ints(b, "axes", 3) or range(len(starts))]
    steps = node.ints(b, "steps", 4) or [1] * len(starts)
    dims = [x.shape[axis] for axis in axes]
    # Stepping back from before the front, ONNX takes the first element and Python takes none.
    starts = [max(start, -dim) for start, dim in zip(starts, dims, strict=True)]
    cuts = zip(dims, starts, ends, steps, strict=True)
    if all(step and range(dim)[start:end:step] == range(dim) for dim, start, end, step in cuts):
        return x
    return b.op("slice", x, axes=axes, starts=starts, ends=ends, strides=steps)


@lowers("Pad")
def pad(b: Builder, node: OnnxNode) -> Value:
    x, fill, pads = node[0], node.optional(2), node.ints(b, "pads", 1) or []
    named = node.ints(b, "axes", 3)
    axes = range(x.ndim) if named is None else [normal_axis(axis, x.ndim) for axis in named]
    enforce(len(pads) == 2 * len(axes), f"It needs two pads for each of {len(axes)} axes: {pads}.")
    if not any(pads):
        return x
    before, after = [0] * x.ndim, [0] * x.ndim
    for i, axis in enumerate(axes):
        before[axis], after[axis] = pads[i], pads[len(axes) + i]
    mode, value = node.attrs.get("mode", "constant"), node.attrs.get("value", 0)
    if fill and fill.size and mode == "constant":
        if not b.is_fixed(fill):
            everywhere = b.op("full", shape=x.shape, value=1, dtype="bool")
            inside, padded = (b.op("pad", t, before=before, after=after) for t in (everywhere, x))
            return b.op("where", inside, padded, b.reshape(fill, ()))
        value = b.known(fill).item()
    return b.op("pad", x, before=before, after=after, mode=mode, value=value)


@lowers("Gather", "GatherElements")
def gather(b: Builder, node: OnnxNode) -> Value:
    op = "gather" if node.op_type == "Gather" else "take_along_axis"
    return b.op(op, node[0], node[1], axis=normal_axis(node.attrs.get("axis", 0), node[0].ndim))


@lowers("GatherND")
def gather_nd(b: Builder, node: OnnxNode) -> Value:
    return b.op("gather_nd", node[0], node[1], batch_dims=node.attrs.get("batch_dims", 0))


@lowers("ScatterElements", "Scatter")
def scatter_elements(b: Builder, node: OnnxNode) -> Value:
    axis = normal_axis(node.attrs.get("axis", 0), node[0].ndim)
    return b.op("put_along_axis", *node.given, axis=axis, reduce=_merge(node))


@lowers("ScatterND")
def scatter_nd(b: Builder, node: OnnxNode) -> Value:
    x, index, updates = node.given
    if index.shape[-1:] == (0,):  # a row of no coordinates names the whole tensor
        x = b.reshape(x, (1, *x.shape))
        index = b.op("full", shape=(*index.shape[:-1], 1), value=0, dtype="int64")
    return b.reshape(b.op("scatter_nd", x, index, updates, reduce=_merge(node)), node[0].shape)


@lowers("Expand")
def expand(b: Builder, node: OnnxNode) -> Value:
    x = node[0]
    shape = checked_broadcast("Its input and shape", x.shape, as_shape(b.ints(node[1])))
    return b.reshape(x, shape) if prod(shape) == x.size else b.op("expand", x, shape=shape)


@lowers("Tile")
def tile(b: Builder, node: OnnxNode) -> Value:
    x, repeats = node[0], b.ints(node[1])
    return x if repeats == [1] * x.ndim else b.op("tile", x, repeat_times=repeats)


@lowers("Transpose")
def transpose(b: Builder, node: OnnxNode) -> Value:
    return b.transpose(node[0], node.attrs.get("perm") or reversed(range(node[0].ndim)))


@lowers("Trilu")
def trilu(b: Builder, node: OnnxNode) -> Value:
    (diagonal,) = node.ints(b, "k", 1) or [0]
    return b.op("triu" if node.attrs.get("upper", 1) else "tril", node[0], diagonal=diagonal)


@lowers("DepthToSpace")
def depth_to_space(b: Builder, node: OnnxNode) -> Value:
    (n, channels, h, w), size = node[0].shape, node.attrs["blocksize"]
    c = channels // size**2
    if _channels_vary_fastest(node):
        blocks, perm = (n, size, size, c, h, w), (0, 3, 4, 1, 5, 2)
    else:
        blocks, perm = (n, c, size, size, h, w), (0, 1, 4, 2, 5, 3)
    return b.reshape(b.transpose(b.reshape(node[0], blocks), perm), (n, c, h * size, w * size))


@lowers("SpaceToDepth")
def space_to_depth(b: Builder, node: OnnxNode) -> Value:
    (n, c, height, width), size = node[0].shape, node.attrs["blocksize"]
    h, w = height // size, width // size
    perm = (0, 3, 5, 1, 2, 4) if _channels_vary_fastest(node) else (0, 1, 3, 5, 2, 4)
    blocks = b.reshape(node[0], (n, c, h, size, w, size))
    return b.reshape(b.transpose(blocks, perm), (n, c * size**2, h, w))


def _channels_vary_fastest(node: OnnxNode) -> bool:
    mode: str = node.attrs.get("mode", "DCR")
    if mode not in ("DCR", "CRD"):
        raise InvalidArgument(f"mode must be DCR or CRD, not '{mode}'.")
    return mode == "DCR"


def _merge(node: OnnxNode) -> str:
    reduction: str = node.attrs.get("reduction", "none")
    return "assign" if reduction == "none" else reduction
