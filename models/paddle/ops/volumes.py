"""Convolutions and pools in three dimensions, by way of ONNX's."""

from collections.abc import Sequence
from typing import Any

from xpusim.kernels.enforce import enforce
from xpusim.models.builder import Builder
from xpusim.models.graph import Value
from xpusim.models.paddle.lowering import PaddleNode, as_onnx, stands_in_for
from xpusim.models.paddle.ops.images import channels_first, output_padding, window


@stands_in_for("conv3d", "conv3d_transpose")
def conv3d(b: Builder, node: PaddleNode) -> Value:
    def convolve(x: Value) -> Value:
        kernel = node[1].shape[2:]
        attrs = _window_attrs(node, x, kernel) | {"group": node.attrs["groups"]}
        if node.op == "conv3d":
            return as_onnx(b, "Conv", [x, node[1]], attrs)
        extra = output_padding(node, x, window(node, x, kernel, 3), node.attrs.get("output_size"))
        return as_onnx(b, "ConvTranspose", [x, node[1]], attrs | {"output_padding": extra})

    return channels_first(b, node, convolve)


@stands_in_for("pool3d")
def pool3d(b: Builder, node: PaddleNode) -> Value:
    size = node.ints(b, 1) if node.has(1) else node.attrs["kernel_size"]
    kind = node.attrs["pooling_type"]

    def pool(x: Value) -> Value:
        if node.attrs["global_pooling"] or node.attrs["adaptive"]:
            return _adaptive(b, x, [1, 1, 1] if node.attrs["global_pooling"] else size, kind)
        attrs = _window_attrs(node, x, size) | {"ceil_mode": node.attrs["ceil_mode"]}
        attrs["count_include_pad"] = not node.attrs.get("exclusive", True)
        out = as_onnx(b, "MaxPool" if kind == "max" else "AveragePool", [x], attrs)
        enforce(
            not attrs["ceil_mode"]
            or all(
                1 - (a.span - a.before - pixels - a.after) // a.stride == made
                for a, pixels, made in zip(
                    window(node, x, size, 3), x.shape[2:], out.shape[2:], strict=True
                )
            ),
            "With ceil_mode its last window starts past the volume; export it without ceil_mode.",
        )
        return out

    return channels_first(b, node, pool)


def _adaptive(b: Builder, x: Value, size: Sequence[int], kind: str) -> Value:
    """Each plane, and then along the depth."""
    (n, c, depth, *image), (planes, height, width) = x.shape, size
    attrs = {"pooling_type": kind, "adaptive": True}
    x = b.op("pool2d", b.reshape(x, (n, c * depth, *image)), kernel_size=(height, width), **attrs)
    x = b.reshape(x, (n, c, depth, height * width))
    x = b.op("pool2d", x, kernel_size=(planes, height * width), **attrs)
    return b.reshape(x, (n, c, *size))


def _window_attrs(node: PaddleNode, x: Value, kernel: Sequence[int]) -> dict[str, Any]:
    sizes, strides, dilations, before, after = zip(*window(node, x, kernel, 3), strict=True)
    pads = before + after
    return {"kernel_shape": sizes, "strides": strides, "dilations": dilations, "pads": pads}
