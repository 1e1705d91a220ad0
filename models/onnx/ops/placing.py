"""Operators that put values where their positions say: one-hot rows, reversals and windows."""

from functools import partial
from math import prod

import numpy as np

from xpusim.kernels.enforce import enforce
from xpusim.memory import int64
from xpusim.memory.buffer import as_shape
from xpusim.models.builder import Builder
from xpusim.models.graph import Value
from xpusim.models.onnx.lowering import OnnxNode, lowers, normal_axis
from xpusim.models.onnx.ops.convolution import SpatialAxis
from xpusim.models.onnx.tensors import dtype_of
from xpusim.numerics.arrays import Array, resized


def _positions(b: Builder, length: int, axis: int, rank: int) -> Value:
    """0, 1, 2 and so on, along one axis of a tensor that broadcasts along the rest."""
    shape = resized((1,) * rank, axis, length)
    return b.weight(b.layer, shape, int64, lambda: np.arange(length).reshape(shape))


@lowers("OneHot")
def one_hot(b: Builder, node: OnnxNode) -> Value:
    indices, (depth,) = b.cast(node[0], int64), b.ints(node[1])
    axis = normal_axis(node.attrs.get("axis", -1), indices.ndim + 1)
    return b.op("one_hot", indices, b.reshape(node[2], (-1,)), depth=depth, axis=axis)


@lowers("Hardmax")
def hardmax(b: Builder, node: OnnxNode) -> Value:
    x = rows = node[0]
    axis = normal_axis(node.attrs.get("axis", -1 if node.opset >= 13 else 1), x.ndim)
    if not x.size:
        return x
    if node.opset < 13:
        rows = b.reshape(x, (*x.shape[:axis], -1))
    largest, values = b.op("argmax", rows, axis=axis), b.constant([0, 1], x.dtype)
    return b.reshape(b.op("one_hot", largest, values, depth=rows.shape[axis], axis=axis), x.shape)


@lowers("EyeLike")
def eye_like(b: Builder, node: OnnxNode) -> Value:
    x, code = node[0], node.attrs.get("dtype")
    enforce(x.ndim == 2, "Its input must be a matrix.")
    dtype = dtype_of(code, "Its result") if code else x.dtype
    eye = partial(np.eye, x.shape[0], x.shape[1], node.attrs.get("k", 0), dtype.numpy)
    return b.weight(b.layer, x.shape, dtype, eye)


@lowers("ReverseSequence")
def reverse_sequence(b: Builder, node: OnnxNode) -> Value:
    x, time, batch = node[0], node.attrs.get("time_axis", 0), node.attrs.get("batch_axis", 1)
    enforce(x.ndim >= 2 and {time, batch} == {0, 1}, "Its first axes must be time and the batch.")
    enforce(node[1].shape == (x.shape[batch],), "It needs a length for each item of the batch.")
    steps, items = (_positions(b, x.shape[axis], axis, 2) for axis in (time, batch))
    lengths = b.reshape(node[1], items.shape)
    mirrored = b.op("subtract", lengths, b.op("add", steps, b.constant(1, int64)))
    sources = b.op("where", b.op("less_than", steps, lengths), mirrored, steps)
    pair = [sources, b.op("expand", items, shape=sources.shape)][:: -1 if time else 1]
    index = b.op("concat", [b.reshape(each, (*each.shape, 1)) for each in pair], axis=2)
    return b.op("gather_nd", x, index)


@lowers("TensorScatter")
def tensor_scatter(b: Builder, node: OnnxNode) -> Value:
    cache, update, starts = node[0], node[1], node.optional(2)
    axis, mode = (
        normal_axis(node.attrs.get("axis", -2), cache.ndim),
        node.attrs.get("mode", "linear"),
    )
    enforce(mode in ("linear", "circular"), f"mode must be linear or circular, not '{mode}'.")
    enforce(
        axis
        and update.ndim == cache.ndim
        and resized(update.shape, axis, 0) == resized(cache.shape, axis, 0),
        "The update must be like the cache but for its sequence axis, which follows the batch.",
    )
    places = _positions(b, update.shape[axis], axis, axis + 1)
    if starts:
        places = b.op("add", places, b.reshape(starts, (cache.shape[0], *[1] * axis)))
    if mode == "circular":
        places = b.op("remainder", places, b.constant(cache.shape[axis], int64))
    # As rows of coordinates, each names a whole entry, and none can stray into the next item.
    outer, rows = prod(cache.shape[:axis]), update.shape[: axis + 1]
    items = b.reshape(_positions(b, outer, 0, 1), (*cache.shape[:axis], 1))
    columns = [b.op("expand", each, shape=rows) for each in (items, places)]
    index = b.op("concat", [b.reshape(each, (prod(rows), 1)) for each in columns], axis=1)
    entries = b.reshape(update, (prod(rows), *update.shape[axis + 1 :]))
    out = b.op("scatter_nd", b.reshape(cache, (outer, *cache.shape[axis:])), index, entries)
    return b.reshape(out, cache.shape)


@lowers("CenterCropPad")
def center_crop_pad(b: Builder, node: OnnxNode) -> Value:
    x, sizes = node[0], as_shape(b.ints(node[1]))
    axes = [normal_axis(axis, x.ndim) for axis in node.attrs.get("axes", range(x.ndim))]
    enforce(len(axes) == len(sizes), f"It needs a size for each of {len(axes)} axes: {sizes}.")
    before, after = [0] * x.ndim, [0] * x.ndim
    for axis, size in zip(axes, sizes, strict=True):
        change = size - x.shape[axis]
        before[axis] = change // 2 if change > 0 else -(-change // 2)
        after[axis] = change - before[axis]
    return b.op("pad", x, before=before, after=after)


@lowers("MaxUnpool")
def max_unpool(b: Builder, node: OnnxNode) -> Value:
    x, wanted = node[0], node.optional(2)
    enforce(node[1].shape == x.shape, "It needs an index for each value.")
    axes = _axes(node, node.attrs["kernel_shape"])
    enforce(x.ndim == 2 + len(axes), f"x must have N, C and the kernel's {len(axes)} axes.")
    image = [
        (size - 1) * axis.stride + axis.kernel - axis.before - axis.after
        for size, axis in zip(x.shape[2:], axes, strict=True)
    ]
    shape = as_shape(b.ints(wanted) if wanted else (*x.shape[:2], *image))
    zeros = b.op("full", shape=(prod(shape),), value=0, dtype=x.dtype.name)
    flat = (b.reshape(each, (x.size,)) for each in (node[1], x))
    return b.reshape(b.op("put_along_axis", zeros, *flat), shape)


@lowers("Col2Im")
def col2im(b: Builder, node: OnnxNode) -> Value:
    x, image = node[0], as_shape(b.ints(node[1]))
    axes = _axes(node, b.ints(node[2]))
    enforce(len(axes) == len(image), "image_shape and block_shape must be of one length.")
    padded = [a.before + size + a.after for size, a in zip(image, axes, strict=True)]
    counts = [(size - a.span) // a.stride + 1 for size, a in zip(padded, axes, strict=True)]
    taps = prod(axis.kernel for axis in axes)
    enforce(
        x.ndim == 3 and min(counts) > 0 and x.shape[1] % taps == 0 and x.shape[2] == prod(counts),
        f"x must be [N, C * {taps}, L], where L counts the {counts} blocks of the image.",
    )
    planes, length = x.shape[0] * x.shape[1] // taps, taps * prod(counts)

    def pixels() -> Array:
        grid = np.indices((*(axis.kernel for axis in axes), *counts), sparse=True)
        places = [grid[i] * a.dilation + grid[len(axes) + i] * a.stride for i, a in enumerate(axes)]
        return np.asarray(np.ravel_multi_index(places, padded)).reshape(length, 1)

    # With the planes last, one index serves them all.
    zeros = b.op("full", shape=(prod(padded), planes), value=0, dtype=x.dtype.name)
    columns = b.transpose(b.reshape(x, (planes, length)), (1, 0))
    index = b.weight(b.layer, (length, 1), int64, pixels)
    sums = b.transpose(b.op("scatter_nd", zeros, index, columns, reduce="add"), (1, 0))
    out = b.reshape(sums, (x.shape[0], x.shape[1] // taps, *padded))
    if list(image) == padded:
        return out
    before, after = [-axis.before for axis in axes], [-axis.after for axis in axes]
    return b.op("pad", out, before=[0, 0, *before], after=[0, 0, *after])


def _axes(node: OnnxNode, kernel: list[int]) -> list[SpatialAxis]:
    rank = len(kernel)
    strides, dilations = (node.attrs.get(name, [1] * rank) for name in ("strides", "dilations"))
    pads = node.attrs.get("pads", [0] * 2 * rank)
    enforce(
        rank == len(strides) == len(dilations) == len(pads) / 2
        and min([*kernel, *strides, *dilations], default=0) > 0 <= min(pads),
        "Each axis needs a positive kernel, stride and dilation, and two pads of 0 or more.",
    )
    columns = kernel, strides, dilations, pads[:rank], pads[rank:]
    return [SpatialAxis(*each) for each in zip(*columns, strict=True)]
