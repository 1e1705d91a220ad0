"""Anchor boxes, and turning a network's offsets from them into corners."""

from math import sqrt

import numpy as np

from xpusim.kernels.enforce import enforce
from xpusim.memory.buffer import as_shape
from xpusim.models.builder import Builder
from xpusim.models.graph import Value
from xpusim.models.onnx.ops.products import scaled
from xpusim.models.paddle.lowering import PaddleNode, Results, literal, stands_in_for
from xpusim.models.paddle.ops.formulas import with_number
from xpusim.models.paddle.ops.indexing import broadcast
from xpusim.numerics.arrays import Array


@stands_in_for("yolo_box")
def yolo_box(b: Builder, node: PaddleNode) -> Results:
    x, attrs, dtype = node[0], node.attrs, node[0].dtype
    (batch, channels, height, width), classes = x.shape, attrs["class_num"]
    anchors, quality = np.reshape(attrs["anchors"], (-1, 1, 1, 2)), None
    cells, count = (batch, len(anchors), height, width), len(anchors) * height * width
    if attrs["iou_aware"]:
        quality, x = b.ops("split", x, sections=[len(anchors), channels - len(anchors)], axis=1)
    x = b.transpose(b.reshape(x, (*cells[:2], 5 + classes, height, width)), (0, 1, 3, 4, 2))
    shift, growth, presence, logits = b.ops("split", x, sections=[2, 2, 1, classes], axis=-1)
    confidence = b.op("sigmoid", presence)
    if quality:
        share, quality = attrs["iou_aware_factor"], b.op("sigmoid", b.reshape(quality, (*cells, 1)))
        confidence = with_number(b, "pow", confidence, 1 - share)
        confidence = b.op("multiply", confidence, with_number(b, "pow", quality, share))

    def grid() -> Array:
        corners = np.indices((height, width))[::-1].transpose(1, 2, 0)
        return np.asarray(corners - (attrs["scale_x_y"] - 1) / 2, dtype.numpy)

    sides = b.op("gather", b.cast(node[1], dtype), b.constant([1, 0]), axis=1)
    sides = b.reshape(sides, (batch, 1, 1, 1, 2))
    cell = b.op("divide", sides, literal(b, [width, height], dtype))
    centre = scaled(b, b.op("sigmoid", shift), attrs["scale_x_y"])
    centre = b.op("add", centre, b.weight(b.layer, (height, width, 2), dtype, grid))
    reach = literal(b, anchors / (2 * attrs["downsample_ratio"]), dtype)
    half = b.op("multiply", b.op("exp", growth), reach)
    low, high = (b.op("multiply", b.op(op, centre, half), cell) for op in ("subtract", "add"))
    if attrs["clip_bbox"]:
        low, high = b.op("relu", low), b.op("minimum", high, with_number(b, "subtract", sides, 1))
    boxes = b.op("concat", [low, high], axis=-1)
    scores = b.op("multiply", confidence, b.op("sigmoid", logits))
    is_faint = with_number(b, "less_than", confidence, attrs["conf_thresh"])
    kept = (b.op("where", is_faint, literal(b, 0, dtype), each) for each in (boxes, scores))
    return [b.reshape(each, (batch, count, each.shape[-1])) for each in kept]


@stands_in_for("prior_box")
def prior_box(b: Builder, node: PaddleNode) -> Results:
    """They follow from the shapes alone, so they are constants."""
    attrs, dtype, sides = node.attrs, node[0].dtype, np.array(_prior_sides(node))
    (height, width), image = node[0].shape[2:], np.array(node[1].shape[:1:-1])
    shape, steps = as_shape((height, width, len(sides), 4)), [attrs["step_w"], attrs["step_h"]]

    def boxes() -> Array:
        cells = np.indices((height, width, 1))[1::-1].transpose(1, 2, 3, 0)
        centres = (cells + attrs["offset"]) * (steps if all(steps) else image / (width, height))
        corners = np.concatenate([centres - sides / 2, centres + sides / 2], -1) / np.tile(image, 2)
        return np.asarray(corners.clip(0, 1) if attrs["clip"] else corners, dtype.numpy)

    variances = broadcast(b, literal(b, attrs["variances"], dtype), shape)
    return [b.weight(b.layer, shape, dtype, boxes), variances]


def _prior_sides(node: PaddleNode) -> list[tuple[float, float]]:
    attrs, ratios, sides = node.attrs, [1.0], []
    for ratio in attrs["aspect_ratios"]:
        if all(abs(ratio - each) >= 1e-6 for each in ratios):
            ratios += [ratio, 1 / ratio] if attrs["flip"] else [ratio]
    for at, least in enumerate(attrs["min_sizes"]):
        own = [(least * sqrt(ratio), least / sqrt(ratio)) for ratio in ratios]
        if attrs["max_sizes"]:
            side = sqrt(least * attrs["max_sizes"][at])
            own.insert(1 if attrs.get("min_max_aspect_ratios_order") else len(own), (side, side))
        sides += own
    return sides


@stands_in_for("box_coder")
def box_coder(b: Builder, node: PaddleNode) -> Value:
    attrs, priors, target = node.attrs, node[0], node[2]
    form, pixel = attrs["code_type"], int(not attrs["box_normalized"])
    enforce(form in ("encode_center_size", "decode_center_size"), f"It has no type '{form}'.")
    variance = node.optional(1) or literal(b, attrs.get("variance") or 1, target.dtype)
    if form == "decode_center_size" and attrs["axis"]:
        priors = b.reshape(priors, (-1, 1, 4))
        variance = b.reshape(variance, priors.shape) if node.has(1) else variance

    def halves(x: Value) -> tuple[Value, ...]:
        return b.ops("split", x, sections=[2, 2], axis=-1)

    def sides(low: Value, high: Value) -> Value:
        return b.op("subtract", with_number(b, "add", high, 1) if pixel else high, low)

    corner, opposite = halves(priors)
    size = sides(corner, opposite)
    centre = b.op("add", corner, scaled(b, size, 0.5))
    if form == "encode_center_size":
        low, high = halves(b.reshape(target, (target.shape[0], 1, 4)))
        shift = b.op("subtract", scaled(b, b.op("add", low, high), 0.5), centre)
        growth = b.op("log", b.op("abs", b.op("divide", sides(low, high), size)))
        return b.op(
            "divide", b.op("concat", [b.op("divide", shift, size), growth], axis=-1), variance
        )
    shift, growth = halves(b.op("multiply", target, variance))
    middle = b.op("add", b.op("multiply", shift, size), centre)
    half = b.op("multiply", b.op("exp", growth), scaled(b, size, 0.5))
    high = b.op("add", middle, half)
    high = with_number(b, "subtract", high, 1) if pixel else high
    return b.op("concat", [b.op("subtract", middle, half), high], axis=-1)
