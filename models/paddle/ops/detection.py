"""The last steps of a detector: suppressing boxes that overlap, and pooling regions."""

from xpusim.devices import Unimplemented
from xpusim.kernels.enforce import enforce
from xpusim.memory import float32, int32, int64
from xpusim.models.builder import Builder
from xpusim.models.decisions import decided_length, leading
from xpusim.models.graph import Value
from xpusim.models.paddle.lowering import PaddleNode, Results, literal, stands_in_for
from xpusim.models.paddle.ops.constants import counted
from xpusim.models.paddle.ops.formulas import with_number


@stands_in_for("nms")
def nms(b: Builder, node: PaddleNode) -> Value:
    """Its boxes come with the best first."""
    count = node[0].shape[0]
    boxes = b.reshape(b.cast(node[0], float32), (1, count, 4))
    ranks = b.reshape(counted(b, count, float32, count, -1), (1, 1, count))
    found, length = b.ops("nms", boxes, ranks, most=count, iou_threshold=node.attrs["threshold"])
    length_kept = decided_length(b, length, count, "the number of boxes that it keeps")
    return _column(b, leading(b, found, length_kept), 2)


@stands_in_for("multiclass_nms3", "multiclass_nms")
def multiclass_nms(b: Builder, node: PaddleNode) -> Results:
    """Rows of class, score and corners; which of the batch's boxes each is; each image's count."""
    boxes, scores = node[0], node[1]
    if scores.ndim != 3 or node.attrs["nms_eta"] < 1:
        raise Unimplemented(
            "Only scores of [batch, classes, boxes] and an nms_eta of 1 are supported; export the "
            "model without its post-processing."
        )
    batch, classes, count = scores.shape
    enforce(boxes.shape == (batch, count, 4), f"Its boxes must be [{batch}, {count}, 4].")
    enforce(batch, "Its batch is empty.")
    labels = counted(b, classes, int64)
    if 0 <= (background := node.attrs["background_label"]) < classes:
        parts = b.ops("split", labels, sections=[background, 1, classes - background - 1])
        labels = b.op("concat", parts[::2])
        scores = b.op("gather", scores, labels, axis=1)
    rows, places = [], []
    for image in range(batch):
        found, place = _detect(b, node, _image(b, boxes, image), _image(b, scores, image), labels)
        rows.append(found)
        places.append(with_number(b, "add", place, image * count) if image else place)
    out, index = (b.op("concat", each) if batch > 1 else each[0] for each in (rows, places))
    if node.op == "multiclass_nms" and not out.size:
        out = literal(b, [[-1]], out.dtype)
    counts = literal(b, [each.shape[0] for each in rows], int32)
    return [out, b.reshape(b.cast(index, int32), (index.size, 1)), counts]


def _detect(
    b: Builder, node: PaddleNode, boxes: Value, scores: Value, labels: Value
) -> tuple[Value, Value]:
    """One image's rows, by class and then by score, and which of its boxes they are."""
    attrs, outlines = node.attrs, boxes
    if not attrs["normalized"]:  # a box in pixels includes its last row and column
        outlines = b.op("add", boxes, literal(b, [0, 0, 1, 1], boxes.dtype))
    best, order = b.ops("topk", scores, k=_at_most(scores.shape[1], attrs["nms_top_k"]))
    found, length = b.ops(
        "nms",
        b.op("gather", outlines, order, axis=0),
        b.reshape(best, (best.shape[0], 1, best.shape[1])),
        most=_at_most(best.shape[1], attrs["keep_top_k"]),
        iou_threshold=attrs["nms_threshold"],
        score_threshold=attrs["score_threshold"],
    )
    survivors = decided_length(b, length, found.shape[0], "the number of boxes that survive")
    pairs = b.op("slice", found, axes=[0, 1], starts=[0, 0], ends=[survivors, 3], strides=[1, 2])
    if (kept := _at_most(survivors, attrs["keep_top_k"])) < survivors:
        _, chosen = b.ops("topk", b.op("gather_nd", best, pairs), k=kept)
        pairs = b.op("gather", pairs, b.op("topk", chosen, k=kept, largest=False), axis=0)
    places = b.op("gather_nd", order, pairs)
    label = b.op("gather", b.cast(labels, boxes.dtype), _column(b, pairs, 0), axis=0)
    columns = [b.reshape(each, (kept, 1)) for each in (label, b.op("gather_nd", best, pairs))]
    return b.op("concat", [*columns, b.op("gather", boxes, places, axis=0)], axis=1), places


@stands_in_for("roi_align")
def roi_align(b: Builder, node: PaddleNode) -> Value:
    """Its third input says how many of the regions each image has."""
    x, regions, attrs = node[0], node[1], node.attrs
    count = regions.shape[0]
    if x.shape[0] == 1:
        images = counted(b, count, int64, step=0)
    elif node.has(2):
        numbers = b.reshape(counted(b, count, int64), (count, 1))
        ends = b.op("cumsum", b.cast(node[2], int64))
        images = b.op("sum", b.op("greater_equal", numbers, ends), axis=[1])
    else:
        raise Unimplemented("Only LoD tells its regions' images; export it with boxes_num.")
    return b.op(
        "roi_align",
        x,
        regions,
        images,
        output_size=[attrs["pooled_height"], attrs["pooled_width"]],
        spatial_scale=attrs["spatial_scale"],
        sampling_ratio=max(0, attrs["sampling_ratio"]),
        aligned=attrs["aligned"],
    )


def _at_most(count: int, limit: int) -> int:
    """A negative limit is none."""
    return count if limit < 0 else min(count, limit)


def _image(b: Builder, x: Value, index: int) -> Value:
    if x.shape[0] > 1:
        x = b.op("slice", x, axes=[0], starts=[index], ends=[index + 1])
    return b.reshape(x, x.shape[1:])


def _column(b: Builder, x: Value, index: int) -> Value:
    return b.reshape(b.op("slice", x, axes=[1], starts=[index], ends=[index + 1]), x.shape[:1])
