"""Operators on images that sample, rearrange or rescale their pixels."""

from math import prod

import numpy as np

from xpusim.kernels.enforce import enforce
from xpusim.kernels.registry import REGISTRY
from xpusim.memory import int64
from xpusim.memory.buffer import as_shape
from xpusim.models.builder import Builder
from xpusim.models.graph import Value
from xpusim.models.onnx.lowering import normal_axis
from xpusim.models.paddle.lowering import PaddleNode, lowers, stands_in_for
from xpusim.models.paddle.ops.images import channels_first
from xpusim.numerics.arrays import Array

# Paddle's numbers for NHWC and NCHW.
_PERMUTATIONS = {(1, 2): (0, 3, 1, 2), (2, 1): (0, 2, 3, 1)}


@lowers("grid_sample")
def grid_sample(b: Builder, node: PaddleNode) -> Value:
    attrs = {name: node.attrs[name] for name in ("padding_mode", "align_corners")}
    mode = "linear" if node.attrs["mode"] == "bilinear" else node.attrs["mode"]
    return b.op("grid_sample", node[0], node[1], mode=mode, **attrs)


@lowers("lrn")
def lrn(b: Builder, node: PaddleNode) -> Value:
    attrs = {name: node.attrs[name] for name in ("n", "k", "alpha", "beta")}
    return channels_first(b, node, lambda x: b.op("lrn", x, **attrs, data_format="NCHW"))


@stands_in_for("affine_channel")
def affine_channel(b: Builder, node: PaddleNode) -> Value:
    x = node[0]
    shape = (-1, *[1] * (0 if node.attrs["data_layout"] == "NHWC" else x.ndim - 2))
    return b.op("add", b.op("multiply", x, b.reshape(node[1], shape)), b.reshape(node[2], shape))


@stands_in_for("maxout")
def maxout(b: Builder, node: PaddleNode) -> Value:
    x, axis = node[0], normal_axis(node.attrs["axis"], node[0].ndim)
    groups = b.reshape(x, (*x.shape[:axis], -1, node.attrs["groups"], *x.shape[axis + 1 :]))
    return b.op("max", groups, axis=[axis + 1])


@stands_in_for("pixel_shuffle", "pixel_unshuffle", "channel_shuffle")
def shuffle(b: Builder, node: PaddleNode) -> Value:
    def rearrange(x: Value) -> Value:
        n, c, h, w = x.shape
        if node.op == "channel_shuffle":
            groups = b.reshape(x, (n, node.attrs["groups"], -1, h, w))
            return b.reshape(b.transpose(groups, (0, 2, 1, 3, 4)), x.shape)
        if node.op == "pixel_shuffle":
            r = node.attrs["upscale_factor"]
            blocks = b.transpose(b.reshape(x, (n, c // r**2, r, r, h, w)), (0, 1, 4, 2, 5, 3))
            return b.reshape(blocks, (n, c // r**2, h * r, w * r))
        r = node.attrs["downscale_factor"]
        blocks = b.transpose(b.reshape(x, (n, c, h // r, r, w // r, r)), (0, 1, 3, 5, 2, 4))
        return b.reshape(blocks, (n, c * r**2, h // r, w // r))

    return channels_first(b, node, rearrange)


@lowers("transfer_layout")
def transfer_layout(b: Builder, node: PaddleNode) -> Value:
    """The graph's tensors have no layout of their own, so it is a transpose."""
    source, target = node.attrs["src_layout"], node.attrs["dst_layout"]
    if source == target:
        return node[0]
    enforce((source, target) in _PERMUTATIONS, "It must go from NCHW to NHWC, or back.")
    return b.transpose(node[0], _PERMUTATIONS[source, target])


@lowers("unfold")
def unfold(b: Builder, node: PaddleNode) -> Value:
    """A gather, on a device that has no kernel for it."""
    x = node[0]
    attrs = {n: node.attrs[n] for n in ("kernel_sizes", "strides", "paddings", "dilations")}
    if any(
        (key.backend.kind, key.dtype) == (b.recorder.spec.kind, x.dtype)
        for key in REGISTRY.kernels("unfold")
    ):
        return b.op("unfold", x, **attrs)
    kernel, strides, pads, dilations = attrs.values()
    enforce(min(*kernel, *strides, *dilations) > 0, "Its window's sizes must be positive.")
    if any(pads):
        x = b.op("pad", x, before=[0, 0, *pads[:2]], after=[0, 0, *pads[-2:]])
    n, c, height, width = x.shape
    taps = [range(0, size * step, step) for size, step in zip(kernel, dilations, strict=True)]
    corners = [
        range(0, pixels - each[-1], stride)
        for pixels, each, stride in zip((height, width), taps, strides, strict=True)
    ]
    shape = as_shape((prod(kernel), prod(map(len, corners))))
    enforce(shape[1] > 0, "The window is larger than the padded image; give a larger input.")

    def places() -> Array:
        down, across, top, left = np.ix_(*taps, *corners)
        return np.reshape((top + down) * width + left + across, shape).astype(np.int64)

    index = b.weight(b.layer, shape, int64, places)
    columns = b.op("gather", b.reshape(x, (n, c, height * width)), index, axis=2)
    return b.reshape(columns, (n, c * shape[0], shape[1]))
