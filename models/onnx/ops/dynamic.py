"""Operators whose work the data decides: branches, loops and selections."""

from collections.abc import Sequence
from math import inf

from xpusim.devices import InvalidArgument
from xpusim.memory.dtypes import bool_, int64
from xpusim.models.builder import Builder
from xpusim.models.decisions import (
    decided_length,
    holds,
    leading,
    nonzero_positions,
    repeat,
    require_room,
)
from xpusim.models.graph import Value
from xpusim.models.onnx.lowering import OnnxNode, lowers, normal_axis


@lowers("If")
def _if(b: Builder, node: OnnxNode) -> list[Value]:
    return node.subgraph("then_branch" if holds(b, node[0]) else "else_branch")([])


@lowers("Loop")
def _loop(b: Builder, node: OnnxNode) -> list[Value]:
    layer, body, goes_on = b.layer, node.subgraph("body"), node.optional(1)
    carried, collected = [node[at] for at in range(2, len(node.inputs))], list[list[Value]]()

    def advance(number: int, condition: Value) -> Value:
        condition, *results = body([b.constant(number, int64), condition, *carried])
        collected.append(results[len(carried) :])
        carried[:] = results[: len(carried)]
        return condition

    repeat(b, advance, lambda: [*carried, *body.captured], goes_on, node.optional(0))
    # Only the body can tell the shapes of what no round has made.
    shapes = (
        collected[0]
        if collected
        else body([b.constant(0, int64), goes_on or b.constant(True), *carried])[1 + len(carried) :]
    )
    b.layer = layer
    return [
        *carried,
        *(_stacked(b, [row[at] for row in collected], like, 0) for at, like in enumerate(shapes)),
    ]


@lowers("Scan")
def _scan(b: Builder, node: OnnxNode) -> list[Value]:
    if node.opset >= 9:
        return _scanned(b, node, node.given, "scan_input_directions")
    if node.optional(0) is not None:
        raise InvalidArgument("Its sequence_lens is not supported; convert it to opset 9 or later.")
    given = [node[at] for at in range(1, len(node.inputs))]  # opset 8 has a batch
    samples = [
        _scanned(b, node, [_picked(b, x, 0, at) for x in given], "directions")
        for at in range(given[0].shape[0])
    ]
    return [_stacked(b, parts, parts[0], 0) for parts in zip(*samples, strict=True)]


def _scanned(b: Builder, node: OnnxNode, given: list[Value], directions: str) -> list[Value]:
    layer, body, first = b.layer, node.subgraph("body"), len(given) - node.attrs["num_scan_inputs"]
    states, sequences, collected = given[:first], given[first:], list[list[Value]]()

    def setting(name: str, at: int) -> int:
        return int(node.attrs[name][at]) if name in node.attrs else 0

    axes = [normal_axis(setting("scan_input_axes", at), x.ndim) for at, x in enumerate(sequences)]
    length, *others = {x.shape[axis] for x, axis in zip(sequences, axes, strict=True)}
    if others or not length:
        raise InvalidArgument("Its sequences must have one length, which is not 0.")
    for step in range(length):
        b.layer = layer
        require_room(b, length - 1)
        places = [length - 1 - step if setting(directions, at) else step for at in range(len(axes))]
        results = body([*states, *map(_picked, [b] * len(axes), sequences, axes, places)])
        states = results[:first]
        collected.append(results[first:])
    b.layer = layer
    for at, parts in enumerate(zip(*collected, strict=True)):
        axis = normal_axis(setting("scan_output_axes", at), parts[0].ndim + 1)
        ordered = parts[::-1] if setting("scan_output_directions", at) else parts
        states.append(_stacked(b, ordered, parts[0], axis))
    return states


def _picked(b: Builder, x: Value, axis: int, position: int) -> Value:
    return b.op("gather", x, b.constant(position, int64), axis=axis)


def _stacked(b: Builder, parts: Sequence[Value], like: Value, axis: int) -> Value:
    before, after = like.shape[:axis], like.shape[axis:]
    if not parts:
        return b.op("full", shape=(*before, 0, *after), value=0, dtype=like.dtype.name)
    if any(part.shape != like.shape for part in parts):
        raise InvalidArgument("What it collects must have one shape in every round.")
    rows = [b.reshape(part, (*before, 1, *after)) for part in parts]
    return b.op("concat", rows, axis=axis) if len(rows) > 1 else rows[0]


@lowers("NonZero")
def _nonzero(b: Builder, node: OnnxNode) -> Value:
    return nonzero_positions(b, node[0])


@lowers("Compress")
def _compress(b: Builder, node: OnnxNode) -> Value:
    x = node[0] if "axis" in node.attrs else b.reshape(node[0], [node[0].size])
    axis, chosen = normal_axis(node.attrs.get("axis", 0), x.ndim), node[1]
    if chosen.ndim != 1 or chosen.dtype is not bool_:
        raise InvalidArgument(f"Its condition must be a vector of bool, not {chosen}.")
    positions = nonzero_positions(b, leading(b, chosen, min(chosen.size, x.shape[axis])))
    return b.op("gather", x, b.reshape(positions, [positions.size]), axis=axis)


@lowers("NonMaxSuppression")
def _suppress(b: Builder, node: OnnxNode) -> Value:
    most, overlap, least = (
        default if (given := node.optional(at)) is None or not given.size else b.known(given).item()
        for at, default in ((2, 0), (3, 0.0), (4, -inf))
    )
    settings = {"iou_threshold": overlap, "score_threshold": least}
    is_centred = bool(node.attrs.get("center_point_box", 0))
    found, length = b.ops("nms", node[0], node[1], most=most, is_centred=is_centred, **settings)
    return leading(
        b, found, decided_length(b, length, found.shape[0], "the number of boxes that it keeps")
    )


@lowers("Unique")
def _unique(b: Builder, node: OnnxNode) -> list[Value]:
    x = node[0] if "axis" in node.attrs else b.reshape(node[0], [node[0].size])
    axis = normal_axis(node.attrs.get("axis", 0), x.ndim)
    rows = b.transpose(x, [axis, *(each for each in range(x.ndim) if each != axis)])
    rows = b.reshape(rows, [x.shape[axis], x.size // max(1, x.shape[axis])])
    firsts, inverse, counts, found = b.ops(
        "unique", rows, is_sorted=bool(node.attrs.get("sorted", 1))
    )
    length = decided_length(b, found, x.shape[axis], "the number that are distinct")
    firsts = leading(b, firsts, length)
    return [b.op("gather", x, firsts, axis=axis), firsts, inverse, leading(b, counts, length)]
