"""Convolutions of any rank, as 2-D ones, and the window attributes that pools share."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from xpusim.kernels.enforce import enforce
from xpusim.memory import int64
from xpusim.models.builder import Builder
from xpusim.models.graph import Value
from xpusim.models.onnx.lowering import OnnxNode, lowers
from xpusim.numerics.arrays import Array

# The table that turns a 3-D convolution into a 2-D one is made while the model is read.
_MAX_PLANE_TAPS = 2**21


class SpatialAxis(NamedTuple):
    """A window along one axis of an image."""

    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def span(self) -> int:
        return self.dilation * (self.kernel - 1) + 1

    def padded_by(self, total: int, extra_at_end: bool) -> "SpatialAxis":
        before = total // 2 if extra_at_end else total - total // 2
        return self._replace(before=before, after=total - before)


def window_axes(node: OnnxNode, x: Value, kernel: Sequence[int]) -> list[SpatialAxis]:
    """The node's window along each spatial axis of x, with `auto_pad` resolved."""
    axes, auto_pad = _stated_axes(node, x, kernel), _auto_pad(node)
    if not auto_pad.startswith("SAME"):
        return axes
    return [
        axis.padded_by(max(0, axis.span - 1 - (size - 1) % axis.stride), auto_pad == "SAME_UPPER")
        for axis, size in zip(axes, x.shape[2:], strict=True)
    ]


def planar_attrs(rows: SpatialAxis, columns: SpatialAxis) -> dict[str, tuple[int, ...]]:
    return {
        "strides": (rows.stride, columns.stride),
        "paddings": (rows.before, rows.after, columns.before, columns.after),
        "dilations": (rows.dilation, columns.dilation),
    }


def convolve(
    b: Builder,
    node: OnnxNode,
    x: Value,
    weights: Value,
    planar: Callable[..., Value],
    zero: Value | None = None,
) -> Value:
    """The node's convolution, through `planar(x, weights, **attrs)`, which does a 2-D one.

    `zero` is the value that stands for 0 in a quantised x.
    """
    groups = node.attrs.get("group", 1)

    def lower(x: Value, weights: Value, axes: list[SpatialAxis]) -> Value:
        if len(axes) == 1:
            return _one_row(b, lower(_as_row(b, x), _as_row(b, weights), [SpatialAxis(), *axes]))
        if len(axes) == 2:
            return planar(x, weights, **planar_attrs(*axes), groups=groups)
        depth, (filters, channels, taps, *kernel) = axes[0], weights.shape
        starts = range(-depth.before, x.shape[2] + depth.after - depth.span + 1, depth.stride)
        planes = _plane_table(starts, taps, depth.dilation)
        weights = b.reshape(weights, (filters, channels * taps, *kernel))
        out = lower(_taps_as_channels(b, x, planes, zero), weights, axes[1:])
        return _batch_as_depth(b, out, x.shape[0], len(planes))

    axes = window_axes(node, x, _kernel(node, weights))
    enforce(
        all(a.span <= a.before + n + a.after for a, n in zip(axes, x.shape[2:], strict=True)),
        "The filter is larger than the padded image; give a larger input.",
    )
    return lower(x, weights, axes)


def conv(b: Builder, node: OnnxNode) -> Value:
    def planar(x: Value, weights: Value, **attrs: object) -> Value:
        return b.op("conv2d", x, weights, node.optional(2), **attrs)

    return convolve(b, node, node[0], node[1], planar)


lowers("Conv")(conv)


@lowers("ConvTranspose")
def conv_transpose(b: Builder, node: OnnxNode) -> Value:
    groups = node.attrs.get("group", 1)

    def lower(x: Value, weights: Value, axes: list[SpatialAxis], extra: list[int]) -> Value:
        if len(axes) == 1:
            x, weights = _as_row(b, x), _as_row(b, weights)
            return _one_row(b, lower(x, weights, [SpatialAxis(), *axes], [0, *extra]))
        if len(axes) == 2:
            attrs = {**planar_attrs(*axes), "output_padding": extra, "groups": groups}
            return b.op("conv2d_transpose", x, weights, node.optional(2), **attrs)
        depth, (channels, filters, taps, *kernel) = axes[0], weights.shape
        end = _spread(depth, x.shape[2]) + extra[0] - depth.after
        offsets = _plane_table(range(depth.before, end), taps, -depth.dilation)
        planes = np.where(offsets % depth.stride, -1, offsets // depth.stride)
        weights = b.transpose(weights, (0, 2, 1, *range(3, weights.ndim)))
        weights = b.reshape(weights, (channels * taps, filters, *kernel))
        out = lower(_taps_as_channels(b, x, planes), weights, axes[1:], extra[1:])
        return _batch_as_depth(b, out, x.shape[0], len(planes))

    return lower(node[0], node[1], *_transposed_axes(node, node[0], _kernel(node, node[1])))


def _transposed_axes(
    node: OnnxNode, x: Value, kernel: Sequence[int]
) -> tuple[list[SpatialAxis], list[int]]:
    """The windows, whose padding is what is cut from the output, and what is added at its end."""
    axes, auto_pad, image = _stated_axes(node, x, kernel), _auto_pad(node), x.shape[2:]
    extra = _per_axis(node, "output_padding", len(axes), 0)
    if "output_shape" in node.attrs:
        wanted = node.attrs["output_shape"][-len(axes) :]  # some exporters include N and C
    elif auto_pad.startswith("SAME"):
        wanted = [size * axis.stride for axis, size in zip(axes, image, strict=True)]
    else:
        return axes, extra
    for i, (size, target) in enumerate(zip(image, wanted, strict=True)):
        surplus = _spread(axes[i], size) + extra[i] - target
        axes[i] = axes[i].padded_by(max(0, surplus), auto_pad == "SAME_UPPER")
        extra[i] += max(0, -surplus)
    return axes, extra


def _spread(axis: SpatialAxis, size: int) -> int:
    return (size - 1) * axis.stride + axis.span


def _kernel(node: OnnxNode, weights: Value) -> Sequence[int]:
    kernel = weights.shape[2:]
    stated = tuple(node.attrs.get("kernel_shape", kernel))
    enforce(
        stated == kernel, f"kernel_shape is {list(stated)}, but the filter's is {list(kernel)}."
    )
    return kernel


def _auto_pad(node: OnnxNode) -> str:
    mode: str = node.attrs.get("auto_pad") or "NOTSET"
    enforce(
        mode in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"),
        f"auto_pad must be NOTSET, VALID, SAME_UPPER or SAME_LOWER, not {mode}.",
    )
    return mode


def _stated_axes(node: OnnxNode, x: Value, kernel: Sequence[int]) -> list[SpatialAxis]:
    rank = len(kernel)
    enforce(
        rank and x.ndim == rank + 2,
        f"The kernel, {list(kernel)}, needs one dimension for each axis of x after N and C.",
    )
    strides, dilations = (_per_axis(node, name, rank, 1) for name in ("strides", "dilations"))
    pads = _per_axis(node, "pads", 2 * rank, 0) if _auto_pad(node) == "NOTSET" else [0] * 2 * rank
    return list(map(SpatialAxis, kernel, strides, dilations, pads[:rank], pads[rank:]))


def _per_axis(node: OnnxNode, name: str, count: int, least: int) -> list[int]:
    values = list(node.attrs.get(name) or [least] * count)
    enforce(
        len(values) == count and min(values) >= least,
        f"{name} must be {count} integers of at least {least}, not {values}.",
    )
    return values


def _as_row(b: Builder, x: Value) -> Value:
    return b.reshape(x, (*x.shape[:2], 1, x.shape[2]))


def _one_row(b: Builder, x: Value) -> Value:
    return b.reshape(x, (*x.shape[:2], x.shape[3]))


def _plane_table(starts: range, taps: int, step: int) -> Array:
    """[outputs, taps]: where along the depth each tap of each output lies."""
    enforce(
        len(starts) * taps <= _MAX_PLANE_TAPS,
        f"Its {len(starts):,} output planes of {taps:,} taps each are over the limit of "
        f"{_MAX_PLANE_TAPS:,} in all; give an input of less depth.",
    )
    return np.arange(starts.start, starts.stop, starts.step)[:, None] + step * np.arange(taps)


def _taps_as_channels(b: Builder, x: Value, planes: Array, zero: Value | None = None) -> Value:
    """[N, C, D, ...] as [N * outputs, C * taps, ...], for a table [outputs, taps] of planes.

    Planes outside x are zeros.
    """
    (batch, channels, depth, *image), (outputs, taps) = x.shape, planes.shape
    outside = (planes < 0) | (planes >= depth)
    if outside.any():
        blank = b.op("expand", zero or b.constant(0, x.dtype), shape=(batch, channels, 1, *image))
        x = b.op("concat", (x, blank), axis=2)
    x = b.op("gather", x, b.constant(np.where(outside, depth, planes), int64), axis=2)
    x = b.transpose(x, (0, 2, 1, *range(3, x.ndim)))
    return b.reshape(x, (batch * outputs, channels * taps, *image))


def _batch_as_depth(b: Builder, x: Value, batch: int, depth: int) -> Value:
    x = b.reshape(x, (batch, depth, *x.shape[1:]))
    return b.transpose(x, (0, 2, 1, *range(3, x.ndim)))
