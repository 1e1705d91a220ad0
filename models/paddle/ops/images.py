"""Convolutions, pools and resizing. The graph holds them as NCHW, and a pass picks the layout."""

from collections.abc import Callable, Sequence
from functools import partial
from math import inf, nan

import numpy as np

from xpusim.devices import Unimplemented
from xpusim.kernels.enforce import enforce
from xpusim.kernels.ops.resize import scaled_size
from xpusim.memory.buffer import as_shape
from xpusim.memory.dtypes import int32, int64
from xpusim.models.builder import Builder
from xpusim.models.graph import Value
from xpusim.models.onnx.ops.convolution import SpatialAxis, planar_attrs
from xpusim.models.paddle.lowering import PaddleNode, Results, literal, lowers
from xpusim.numerics.arrays import Array, Shape

INTERPOLATIONS = {
    "nearest_interp": "nearest",
    "linear_interp": "linear",
    "bilinear_interp": "linear",
    "trilinear_interp": "linear",
    "bicubic_interp": "cubic",
}
# Paddle samples an axis of one output at the image's edge, as a boundless scale does.
_AT_EDGE = 1e30


def is_channels_last(node: PaddleNode) -> bool:
    return node.attrs.get("data_format") in ("NLC", "NWC", "NHWC", "NDHWC")


def channels_first(b: Builder, node: PaddleNode, apply: Callable[[Value], Value]) -> Value:
    """`apply` of the node's first input, between transposes if that has its channels last."""
    x = node[0]
    if not is_channels_last(node):
        return apply(x)
    out = apply(b.transpose(x, (0, x.ndim - 1, *range(1, x.ndim - 1))))
    return b.transpose(out, (0, *range(2, x.ndim), 1))


@lowers("conv2d", "depthwise_conv2d")
def conv2d(b: Builder, node: PaddleNode) -> Value:
    def convolve(x: Value) -> Value:
        attrs = planar_attrs(*window(node, x, node[1].shape[2:]))
        return b.op("conv2d", x, node[1], **attrs, groups=node.attrs["groups"])

    return channels_first(b, node, convolve)


@lowers("conv2d_transpose", "depthwise_conv2d_transpose")
def conv2d_transpose(b: Builder, node: PaddleNode) -> Value:
    def convolve(x: Value) -> Value:
        axes = window(node, x, node[1].shape[2:])
        extra = output_padding(node, x, axes, node.ints(b, 2) if node.has(2) else None)
        attrs = {**planar_attrs(*axes), "output_padding": extra, "groups": node.attrs["groups"]}
        return b.op("conv2d_transpose", x, node[1], **attrs)

    return channels_first(b, node, convolve)


def output_padding(
    node: PaddleNode, x: Value, axes: list[SpatialAxis], wanted: Sequence[int] | None
) -> list[int]:
    """What a transposed convolution adds at the end of each axis."""
    if not wanted:
        return node.attrs.get("output_padding") or [0] * len(axes)
    return [
        size - ((pixels - 1) * axis.stride + axis.span - axis.before - axis.after)
        for size, pixels, axis in zip(wanted, x.shape[2:], axes, strict=True)
    ]


@lowers("max_pool2d_with_index")
def max_pool_with_index(b: Builder, node: PaddleNode) -> Results:
    """The indices count within a plane. They cost nothing unless they are read."""
    x, out = node[0], pool2d(b, node)
    assert isinstance(out, Value)
    if node.attrs["global_pooling"] or node.attrs["adaptive"]:
        pairs = list(zip(x.shape[2:], out.shape[2:], strict=True))
        if any(pixels % size for pixels, size in pairs):
            return out
        axes = [SpatialAxis(pixels // size, pixels // size) for pixels, size in pairs]
    else:
        axes = window(node, x, node.ints(b, 1) if node.has(1) else node.attrs["kernel_size"])
    attrs = {
        "kernel_size": [a.kernel for a in axes],
        "ceil_mode": node.attrs.get("ceil_mode", False),
    }
    index = b.ops("max_pool_with_index", x, **attrs, **planar_attrs(*axes))[1]
    if index.shape != out.shape:
        return out
    plane = literal(b, x.shape[2] * x.shape[3], int64)
    return [out, b.cast(b.op("remainder", index, plane), int32)]


@lowers("pool2d")
def pool2d(b: Builder, node: PaddleNode) -> Value:
    size = node.ints(b, 1) if node.has(1) else node.attrs["kernel_size"]
    kind = node.attrs.get("pooling_type", "max")

    def pool(x: Value) -> Value:
        if node.attrs["global_pooling"] or (node.attrs["adaptive"] and size == [1, 1]):
            return b.op("pool2d", x, pooling_type=kind, global_pooling=True)
        if node.attrs["adaptive"]:
            return b.op("pool2d", x, kernel_size=size, pooling_type=kind, adaptive=True)
        return _slide(b, node, x, window(node, x, size), kind)

    return channels_first(b, node, pool)


def _slide(b: Builder, node: PaddleNode, x: Value, axes: list[SpatialAxis], kind: str) -> Value:
    ceil_mode, exclusive = node.attrs.get("ceil_mode", False), node.attrs.get("exclusive", True)
    if kind == "avg" and not exclusive and any(axis.before != axis.after for axis in axes):
        raise Unimplemented("An average that counts uneven padding is not supported; pad it first.")
    attrs = {"pooling_type": kind, "ceil_mode": ceil_mode, "exclusive": exclusive}
    out = b.op("pool2d", x, kernel_size=[a.kernel for a in axes], **planar_attrs(*axes), **attrs)
    # Unlike others, Paddle keeps a last window that starts past the image and so holds nothing.
    empty = [
        1 - (a.span - a.before - pixels - a.after) // a.stride - size
        for a, pixels, size in zip(axes, x.shape[2:], out.shape[2:], strict=True)
    ]
    if not (ceil_mode and any(empty)):
        return out
    lowest = np.nextafter(np.array(-inf, x.dtype.numpy), np.array(0, x.dtype.numpy))
    value = float(lowest) if kind == "max" else nan if exclusive else 0
    return b.op("pad", out, before=[0] * 4, after=[0, 0, *empty], value=value)


@lowers(*INTERPOLATIONS)
def interpolate(b: Builder, node: PaddleNode) -> Value:
    mode = INTERPOLATIONS[node.op]
    centred = mode == "cubic" or (mode == "linear" and node.attrs["align_mode"] == 0)
    coordinates = "half_pixel" if centred else "asymmetric"
    attrs = {"mode": mode, "coordinates": coordinates, "rounding": "floor"}
    if node.attrs["align_corners"]:
        attrs |= {"coordinates": "align_corners", "rounding": "round_prefer_ceil"}

    def resize(x: Value) -> Value:
        sizes, scales = _resized(b, node, x.shape[2:])
        if mode == "nearest" and not node.attrs["align_corners"] and any(s % 1 for s in scales):
            return _nearest(b, x, sizes, scales)
        return b.op("resize", x, sizes=(*x.shape[:2], *sizes), scales=(1, 1, *scales), **attrs)

    return channels_first(b, node, resize)


def _nearest(b: Builder, x: Value, sizes: list[int], scales: list[float]) -> Value:
    """Paddle multiplies by 1 / scale where `resize` divides, which picks other pixels at ties."""

    def pixels(size: int, scale: float) -> Array:
        return (np.arange(size, dtype=np.float32) * np.float32(1 / scale)).astype(np.int64)

    for axis, (size, scale) in enumerate(zip(sizes, scales, strict=True), 2):
        index = b.weight(b.layer, as_shape([size]), int64, partial(pixels, size, scale))
        x = b.op("gather", x, index, axis=axis)
    return x


def _resized(b: Builder, node: PaddleNode, image: Shape) -> tuple[list[int], list[float]]:
    """From a list of sizes, a tensor of them, scales or attributes: the first that is given."""
    scales: list[float] = []
    if node.has(1) or node.has(2):
        sizes = node.ints(b, 2 if node.has(2) else 1)
    elif scales := b.numbers(node[3]) if node.has(3) else node.attrs["scale"]:
        scales = scales * len(image) if len(scales) == 1 else scales
        sizes = [scaled_size(*each) for each in zip(image, scales, strict=True)]
    else:
        sizes = [node.attrs[name] for name in ("out_d", "out_h", "out_w")[-len(image) :]]
    scales = scales or [size / pixels for size, pixels in zip(sizes, image, strict=True)]
    return sizes, [_AT_EDGE if n == 1 else s for n, s in zip(sizes, scales, strict=True)]


def window(node: PaddleNode, x: Value, kernel: Sequence[int], rank: int = 2) -> list[SpatialAxis]:
    strides, dilations = node.attrs["strides"], node.attrs.get("dilations", [1] * rank)
    pads, algorithm = node.attrs["paddings"], node.attrs.get("padding_algorithm", "EXPLICIT")
    enforce(
        x.ndim == rank + 2 and len(kernel) == rank,
        f"It needs an image of rank {rank + 2} and a {rank}-D kernel.",
    )
    enforce(
        len(strides) == len(dilations) == rank and len(pads) in (rank, 2 * rank),
        f"It needs {rank} strides, {rank} dilations, and {rank} or {2 * rank} paddings.",
    )
    if algorithm == "SAME":  # which drops the dilations too
        return [
            axis.padded_by(max(0, axis.span - 1 - (pixels - 1) % axis.stride), extra_at_end=True)
            for axis, pixels in zip(map(SpatialAxis, kernel, strides), x.shape[2:], strict=True)
        ]
    if algorithm == "VALID":
        pads = [0] * rank
    before, after = (pads, pads) if len(pads) == rank else (pads[::2], pads[1::2])
    return list(map(SpatialAxis, kernel, strides, dilations, before, after))
