"""Pools of any rank, as 2-D ones."""

from dataclasses import replace
from math import prod

from xpusim.devices import Unimplemented
from xpusim.kernels.enforce import enforce
from xpusim.memory import float32, float64
from xpusim.models.builder import Builder
from xpusim.models.graph import Value
from xpusim.models.onnx.lowering import OnnxNode, lowers
from xpusim.models.onnx.ops.convolution import SpatialAxis, planar_attrs, window_axes
from xpusim.models.onnx.ops.products import scaled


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


lowers("AveragePool")(average_pool)


@lowers("GlobalAveragePool", "GlobalMaxPool")
def global_pool(b: Builder, node: OnnxNode) -> Value:
    x, kind = node[0], "max" if node.op_type == "GlobalMaxPool" else "avg"
    enforce(x.ndim >= 2, "x must have the axes N and C.")
    image = x if x.ndim == 4 else b.reshape(x, (*x.shape[:2], 1, prod(x.shape[2:])))
    out = b.op("pool2d", image, pooling_type=kind, global_pooling=True)
    return b.reshape(out, (*x.shape[:2], *[1] * (x.ndim - 2)))


@lowers("LpPool", "GlobalLpPool")
def lp_pool(b: Builder, node: OnnxNode) -> Value:
    x, p = node[0], node.attrs.get("p", 2)
    enforce(x.ndim >= 3 and p > 0, "x must have N, C and an image's axes, and p must be positive.")
    wide = b.cast(x, float64 if x.dtype is float64 else float32)  # a power may overflow a half
    terms = b.op("square" if p == 2 else "abs", wide)
    terms = b.op("pow", terms, b.constant(p, wide.dtype)) if p > 2 else terms
    if node.op_type == "GlobalLpPool":
        sums = b.op("sum", terms, axis=range(2, x.ndim), keepdim=True)
    else:
        sums = _window_sums(b, replace(node, inputs=[terms]))
    if p > 1:
        sums = b.op("sqrt", sums) if p == 2 else b.op("pow", sums, b.constant(1 / p, wide.dtype))
    return b.cast(sums, x.dtype)


@lowers("RoiAlign")
def roi_align(b: Builder, node: OnnxNode) -> Value:
    default = "half_pixel" if node.opset >= 16 else "output_half_pixel"
    origin = node.attrs.get("coordinate_transformation_mode", default)
    enforce(
        origin in ("half_pixel", "output_half_pixel"),
        f"coordinate_transformation_mode must be half_pixel or output_half_pixel, not '{origin}'.",
    )
    kept = ("mode", "sampling_ratio", "spatial_scale")
    return b.op(
        "roi_align",
        *node.given,
        output_size=[node.attrs.get(f"output_{side}", 1) for side in ("height", "width")],
        aligned=origin == "half_pixel",
        **{name: node.attrs[name] for name in kept if name in node.attrs},
    )


def _window_sums(b: Builder, node: OnnxNode) -> Value:
    """Averages times the window's size. With padding for any overhang, that is their divisor."""
    x, kernel = node[0], node.attrs["kernel_shape"]
    axes, after = window_axes(node, x, kernel), []
    for axis, size in zip(axes, x.shape[2:], strict=True):
        overhang = -(axis.before + size + axis.after - axis.span) % axis.stride
        starts_inside = axis.after + overhang < axis.span
        after.append(axis.after + overhang * (starts_inside and node.attrs.get("ceil_mode", 0)))
    pads = {"pads": [*(axis.before for axis in axes), *after], "auto_pad": "NOTSET", "ceil_mode": 0}
    means = _pool(b, replace(node, attrs=node.attrs | pads), pooling_type="avg", exclusive=False)
    return scaled(b, means, prod(kernel))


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
