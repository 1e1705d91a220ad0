"""Interpolation."""

from math import prod
from typing import Any

import numpy as np

from xpusim.kernels.enforce import enforce
from xpusim.kernels.ops.resize import scaled_size
from xpusim.memory.buffer import as_shape
from xpusim.models.builder import Builder
from xpusim.models.graph import Value
from xpusim.models.onnx.lowering import OnnxNode, lowers, normal_axis
from xpusim.numerics.arrays import Array

_RENAMED = {
    "coordinate_transformation_mode": "coordinates",
    "nearest_mode": "rounding",
    "cubic_coeff_a": "cubic_a",
    "exclude_outside": "exclude_outside",
    "antialias": "antialias",
    "extrapolation_value": "extrapolation_value",
}
_FIT = {"not_larger": min, "not_smaller": max}


@lowers("Resize", "Upsample")
def resize(b: Builder, node: OnnxNode) -> Value:
    x = node[0]
    axes = [normal_axis(axis, x.ndim) for axis in node.attrs.get("axes", range(x.ndim))]
    attrs = {new: node.attrs[old] for old, new in _RENAMED.items() if old in node.attrs}

    def given(position: int) -> list[Any]:
        value = node.optional(position)
        return b.numbers(value) if value and value.size else []

    def every_axis(name: str, values: list[Any], others: Any) -> list[Any]:
        enforce(len(values) == len(axes), f"{name} needs {len(axes)} values, not {values}.")
        full = list(others)
        for axis, value in zip(axes, values, strict=True):
            full[axis] = value
        return full

    if node.opset < 11:
        scales, sizes = node.attrs.get("scales") or given(1), []
        attrs = {"coordinates": "asymmetric", "rounding": "by_direction"}
    else:
        scales, sizes = given(2), given(3)
    enforce(bool(scales) != bool(sizes), "It needs either scales or sizes, and not both.")
    if attrs.get("coordinates") == "tf_crop_and_resize" and (roi := given(1)):
        attrs["starts"] = every_axis("Each half of roi", roi[: len(axes)], [0.0] * x.ndim)
        attrs["ends"] = every_axis("Each half of roi", roi[len(axes) :], [1.0] * x.ndim)

    if scales:
        scales = every_axis("scales", scales, [1.0] * x.ndim)
        sizes = list(map(scaled_size, x.shape, scales))
    else:
        sizes = every_axis("sizes", sizes, x.shape)
        scales = [
            new / old if new and old else 1.0 for new, old in zip(sizes, x.shape, strict=True)
        ]
        if (policy := node.attrs.get("keep_aspect_ratio_policy", "stretch")) != "stretch":
            enforce(policy in _FIT, f"There is no keep_aspect_ratio_policy '{policy}'.")
            common = _FIT[policy](scales[axis] for axis in axes)
            for axis in axes:
                scales[axis] = common
                sizes[axis] = int(np.float32(common) * x.shape[axis] + 0.5)
    if tuple(sizes) == x.shape and set(scales) == {1} and "starts" not in attrs:
        return x
    return b.op("resize", x, sizes=sizes, scales=scales, mode=_mode(node, "nearest"), **attrs)


@lowers("GridSample")
def grid_sample(b: Builder, node: OnnxNode) -> Value:
    return b.op(
        "grid_sample",
        *node.given,
        mode=_mode(node, "linear"),
        padding_mode=node.attrs.get("padding_mode", "zeros"),
        align_corners=bool(node.attrs.get("align_corners")),
    )


def _mode(node: OnnxNode, default: str) -> str:
    """Older opsets say bilinear and bicubic."""
    return str(node.attrs.get("mode", default)).removeprefix("bi")


@lowers("AffineGrid")
def affine_grid(b: Builder, node: OnnxNode) -> Value:
    theta, (batch, _, *image) = node[0], as_shape(b.ints(node[1]))
    rank, corners = len(image), node.attrs.get("align_corners")
    enforce(
        theta.shape == (batch, rank, rank + 1),
        f"For that size, theta must be {[batch, rank, rank + 1]}.",
    )

    def points() -> Array:
        """Each pixel's coordinates from -1 to 1, the last axis's first, and then a 1."""
        lines = [
            np.linspace(-1, 1, size) * (1 if corners else (size - 1) / max(1, size))
            for size in image
        ]
        columns = [*np.meshgrid(*lines, indexing="ij")[::-1], np.ones(image)]
        return np.stack(columns, -1).reshape(-1, rank + 1).astype(theta.dtype.numpy)

    grid = b.weight(b.layer, as_shape((prod(image), rank + 1)), theta.dtype, points)
    return b.reshape(b.op("matmul", grid, theta, transpose_y=True), (batch, *image, rank))
