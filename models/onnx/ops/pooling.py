"""Pools of any rank, as 2-D ones."""

from math import prod

from xpusim.devices import Unimplemented
from xpusim.kernels.enforce import enforce
from xpusim.models.builder import Builder
from xpusim.models.graph import Value
from xpusim.models.onnx.lowering import OnnxNode, lowers
from xpusim.models.onnx.ops.convolution import SpatialAxis, planar_attrs, window_axes


@lowers("MaxPool")
def max_pool(b: Builder, node: OnnxNode) -> Value | tuple[Value, ...]:
    if not node.wants(1):
        return _pool(b, node, pooling_type="max")
    axes = window_axes(node, node[0], node.attrs["kernel_shape"])
    return b.ops(
        "max_pool_with_index",
        node[0],
        kernel_size=[axis.kernel for axis in axes],
        strides=[axis.stride for axis in axes],
        paddings=[pad for axis in axes for pad in (axis.before, axis.after)],
        dilations=[axis.dilation for axis in axes],
        ceil_mode=bool(node.attrs.get("ceil_mode")),
        column_major=bool(node.attrs.get("storage_order")),
    )


@lowers("AveragePool")
def average_pool(b: Builder, node: OnnxNode) -> Value:
    x, exclusive = node[0], not node.attrs.get("count_include_pad")
    out = _pool(b, node, pooling_type="avg", exclusive=exclusive)
    axes = window_axes(node, x, node.attrs["kernel_shape"])
    if not exclusive and any(
        axis.dilation > 1
        and (outputs - 1) * axis.stride + axis.span > axis.before + pixels + axis.after
        for axis, pixels, outputs in zip(axes, x.shape[2:], out.shape[2:], strict=True)
    ):
        raise Unimplemented(
            "With count_include_pad, ONNX and ONNX Runtime disagree on the divisor of a dilated "
            "window that overhangs the padding; export it with explicit pads and no ceil_mode."
        )
    return out


@lowers("GlobalAveragePool", "GlobalMaxPool")
def global_pool(b: Builder, node: OnnxNode) -> Value:
    x, kind = node[0], "max" if node.op_type == "GlobalMaxPool" else "avg"
    enforce(x.ndim >= 2, "x must have the axes N and C.")
    image = x if x.ndim == 4 else b.reshape(x, (*x.shape[:2], 1, prod(x.shape[2:])))
    out = b.op("pool2d", image, pooling_type=kind, global_pooling=True)
    return b.reshape(out, (*x.shape[:2], *[1] * (x.ndim - 2)))


def _pool(b: Builder, node: OnnxNode, **attrs: object) -> Value:
    """A max and an average are both separable, so axes before the last two take a launch each."""
    x, ceil_mode = node[0], bool(node.attrs.get("ceil_mode"))
    axes, (batch, channels, *image) = window_axes(node, x, node.attrs["kernel_shape"]), x.shape

    def planar(x: Value, rows: SpatialAxis, columns: SpatialAxis) -> Value:
        window = {"kernel_size": (rows.kernel, columns.kernel), **planar_attrs(rows, columns)}
        return b.op("pool2d", x, **window, ceil_mode=ceil_mode, **attrs)

    rows, columns = [SpatialAxis(), *axes][-2:]
    x = b.reshape(x, (batch, channels * prod(image[:-2]), *[1, *image][-2:]))
    x = planar(x, rows, columns)
    pooled = x.shape[2:][-len(axes) :]
    for i in reversed(range(len(axes) - 2)):
        x = b.reshape(x, (batch, channels * prod(image[:i]), image[i], prod(pooled)))
        x = planar(x, axes[i], SpatialAxis())
        pooled = (x.shape[2], *pooled)
    return b.reshape(x, (batch, channels, *pooled))
