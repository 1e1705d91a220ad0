"""Convolutions, pools and resizing. The graph holds them as NCHW, and a pass picks the layout."""

from collections.abc import Callable, Sequence

from xpusim.kernels.enforce import enforce
from xpusim.models.builder import Builder
from xpusim.models.graph import Value
from xpusim.models.onnx.ops.convolution import Axis, planar_attrs
from xpusim.models.paddle.lowering import PaddleNode, lowers


def channels_first(b: Builder, node: PaddleNode, apply: Callable[[Value], Value]) -> Value:
    """`apply` of the node's first input, between transposes if that has its channels last."""
    x = node[0]
    if node.attrs.get("data_format") not in ("NLC", "NWC", "NHWC", "NDHWC"):
        return apply(x)
    out = apply(b.transpose(x, (0, x.ndim - 1, *range(1, x.ndim - 1))))
    return b.transpose(out, (0, *range(2, x.ndim), 1))


@lowers("conv2d", "depthwise_conv2d")
def conv2d(b: Builder, node: PaddleNode) -> Value:
    def convolve(x: Value) -> Value:
        window = planar_attrs(*_window(node, x, node[1].shape[2:]))
        return b.op("conv2d", x, node[1], **window, groups=node.attrs["groups"])

    return channels_first(b, node, convolve)


@lowers("conv2d_transpose", "depthwise_conv2d_transpose")
def conv2d_transpose(b: Builder, node: PaddleNode) -> Value:
    def convolve(x: Value) -> Value:
        axes, extra = _window(node, x, node[1].shape[2:]), node.attrs["output_padding"] or (0, 0)
        if wanted := node.has(2) and node.ints(b, 2):
            extra = [
                size - ((pixels - 1) * axis.stride + axis.span - axis.before - axis.after)
                for size, pixels, axis in zip(wanted, x.shape[2:], axes, strict=True)
            ]
        attrs = {**planar_attrs(*axes), "output_padding": extra, "groups": node.attrs["groups"]}
        return b.op("conv2d_transpose", x, node[1], **attrs)

    return channels_first(b, node, convolve)


@lowers("pool2d", "max_pool2d_with_index")
def pool2d(b: Builder, node: PaddleNode) -> Value:
    size = node.ints(b, 1) if node.has(1) else node.attrs["kernel_size"]
    kind = node.attrs.get("pooling_type", "max")

    def pool(x: Value) -> Value:
        if node.attrs["global_pooling"] or (node.attrs["adaptive"] and size == [1, 1]):
            return b.op("pool2d", x, pooling_type=kind, global_pooling=True)
        if node.attrs["adaptive"]:
            return b.op("pool2d", x, kernel_size=size, pooling_type=kind, adaptive=True)
        return b.op(
            "pool2d",
            x,
            kernel_size=size,
            **planar_attrs(*_window(node, x, size)),
            pooling_type=kind,
            ceil_mode=node.attrs.get("ceil_mode", False),
            exclusive=node.attrs.get("exclusive", True),
        )

    return channels_first(b, node, pool)


def _window(node: PaddleNode, x: Value, kernel: Sequence[int]) -> list[Axis]:
    strides, dilations = node.attrs["strides"], node.attrs.get("dilations", (1, 1))
    pads, algorithm = node.attrs["paddings"], node.attrs.get("padding_algorithm", "EXPLICIT")
    enforce(x.ndim == 4 and len(kernel) == 2, "It needs an image of rank 4 and a 2-D kernel.")
    enforce(
        len(strides) == len(dilations) == 2 and len(pads) in (2, 4),
        "It needs two strides, two dilations, and two or four paddings.",
    )
    if algorithm == "SAME":  # which drops the dilations too
        return [
            axis.padded_by(max(0, axis.span - 1 - (pixels - 1) % axis.stride), extra_at_end=True)
            for axis, pixels in zip(map(Axis, kernel, strides), x.shape[2:], strict=True)
        ]
    if algorithm == "VALID":
        pads = (0, 0)
    before, after = (pads, pads) if len(pads) == 2 else (pads[::2], pads[1::2])
    return list(map(Axis, kernel, strides, dilations, before, after))
