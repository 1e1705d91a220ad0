"""Anchors, boxes, suppression and regions, against hand calculations, loops and ONNX Runtime."""

from math import exp, log, sqrt

import numpy as np
import onnxruntime
import pytest
from moving_cases import Host, Y, built, check, gradient, sample, suite
from onnx import helper

from xpusim.devices import FindingError


def onnx_runtime(operator, **attributes):
    """A function of the operator's inputs."""
    sessions = []

    def run(*inputs):
        feeds = {f"x{i}": each for i, each in enumerate(inputs)}
        if not sessions:
            types = {name: helper.np_dtype_to_tensor_dtype(x.dtype) for name, x in feeds.items()}
            graph = helper.make_graph(
                [helper.make_node(operator, list(feeds), ["y"], **attributes)],
                operator,
                [helper.make_tensor_value_info(name, types[name], None) for name in feeds],
                [helper.make_empty_tensor_value_info("y")],
            )
            model = helper.make_model(
                graph, opset_imports=[helper.make_opsetid("", 16)], ir_version=8
            )
            sessions.append(onnxruntime.InferenceSession(model.SerializeToString()))
        return sessions[0].run(None, feeds)[0]

    return run


def box(x, y, w, h):
    return [x - w / 2, y - h / 2, x + w / 2, y + h / 2]


def sigmoid(x):
    return 1 / (1 + exp(-x))


def ssd(extents):
    """Two cells side by side in an image 40 wide and 10 high."""
    return np.array([box(x, 5, *each) for x in (10, 30) for each in extents]) / [40, 10, 40, 10]


def yolo(aware):
    """Two anchors and two classes on 2 by 3 cells, for an image 50 high and 90 wide."""
    x, boxes, scores = sample(1, 14 + 2 * aware, 2, 3) / 4, [], []
    for a, i, j in np.ndindex(2, 2, 3):
        tx, ty, tw, th, objectness, *classes = x[0, 2 * aware + 7 * a :, i, j][:7]
        confidence = sigmoid(objectness)
        if aware:
            confidence = confidence**0.75 * sigmoid(x[0, a, i, j]) ** 0.25
        centre = (j + 1.2 * sigmoid(tx) - 0.1) * 30, (i + 1.2 * sigmoid(ty) - 0.1) * 25
        found = box(*centre, exp(tw) * (4, 10)[a] * 90 / 24, exp(th) * (6, 3)[a] * 50 / 16)
        is_kept = confidence >= 0.45
        boxes.append(is_kept * np.clip(found, [0, 0, -99, -99], [999, 999, 89, 49]))
        scores.append([is_kept * confidence * sigmoid(each) for each in classes])
    outputs = Y(boxes), Y(np.transpose(scores) if aware else scores)
    head = 1, 2, 3, [4, 6, 10, 3], 2, 2, 0.45, 8, 1.2, -0.1
    return "yolo_box", x, np.int32([50, 90]), *outputs, *head, aware, aware, 0.25


def regions(samples, aligned, first):
    mode = "half_pixel" if aligned else "output_half_pixel"
    run = onnx_runtime(
        "RoiAlign",
        output_height=2,
        output_width=3,
        spatial_scale=0.5,
        sampling_ratio=samples,
        coordinate_transformation_mode=mode,
    )

    def forward(x):
        return run(np.float32(x), ROIS, np.int64([0, 1, 1]))

    def stored(x):
        return x if first else np.moveaxis(x, 1, -1).copy()

    x, dy = sample(2, 2, 4, 5), sample(3, 2, 2, 3)
    rest = ROIS, np.int32([0, 1, 3]), *x.shape, 3, 2, 3, 0.5, samples, first
    yield "roi_align", stored(x), Y(stored(forward(x))), *rest, int(aligned)
    yield "roi_align_grad", stored(dy), Y(stored(gradient(forward, x.shape, dy))), *rest, aligned


def correlated(n, shift, i, j):
    """With a pad of 3, a window of 3, strides of 2 and a reach of 2."""
    total = 0
    for c, a, b in np.ndindex(2, 3, 3):
        row, column = 2 * i + a - 1, 2 * j + b - 1
        other = row + 2 * (shift // 3 - 1), column + 2 * (shift % 3 - 1)
        if all(0 <= r < 4 and 0 <= k < 5 for r, k in [(row, column), other]):
            total += FRAMES[0, c, row, column] * FRAMES[1, c, *other]
    return total / 18


ROIS, FRAMES = np.float32([[1, 0, 9, 7], [-5, 2, 14, 12], [3, 3, 4, 3.5]]), sample(2, 2, 4, 5)
PRIORS, TARGETS = np.float32([[0, 0, 4, 2], [2, 2, 4, 10]]), np.float32([[1, 1, 9, 3]])
CODES = np.float32([[0.75, 1, log(2), 0], [1, -0.5, log(4), log(0.25)]])
VARIANCES = np.float32([[0.5, 0.5, 0.25, 0.25], [1, 2, 4, 8]])
# The first overlaps the second by 2/3 and the third by 3/7; the second overlaps the third by 2/3.
BOXES = np.float32([[0, 0, 10, 10], [2, 0, 12, 10], [4, 0, 14, 10], [20, 20, 21, 24]])
SCORES = np.float32([[7, 7, 7, 7], [6, 5, 4, 1], [3, 6.5, 2, 3.5]]) / 8
WIDE = 6 * sqrt(2), 6 / sqrt(2)
DENSE = np.array([box(x, y, 8, 2) for y in (2, 6) for x in (2, 6)]) / 8


def found(*picks):
    return Host([[label, SCORES[label, i], *BOXES[i]] for label, i in picks])


CASES = [
    ("anchor_generator", Y([[-38, -16, 53, 31], [-24, -24, 39, 39], [-22, -16, 69, 31],
     [-8, -24, 55, 39]]), 1, 2, [0.5, 1.0], [64.0], [16.0, 16.0], 0.5),
    ("gen_prior_box", Y(ssd([(6, 6), WIDE, (12, 12)])), [1.0, 2.0], [6.0], [24.0], 1, 2, 10, 40,
     0.5, 10.0, 20.0, False, False),
    ("gen_prior_box", Y(ssd([(6, 6), (12, 12), WIDE]).clip(0, 1)), [1.0, 2.0], [6.0], [24.0], 1, 2,
     10, 40, 0.5, 0.0, 0.0, True, True),
    ("density_prior_box", Y(DENSE.clip(0, 1)), 8, 8, 1, 1, [4.0], [4.0], [2], 0.0, 0.0, 0.5, False),
    ("box_coder_encoder", PRIORS[:1], TARGETS, None, None, Y([0.75, 0.5, log(2), 0]), 1, 1),
    ("box_coder_encoder", PRIORS, TARGETS, VARIANCES, None,
     Y([[0.5, 1 / 6, log(9 / 5), 0], [0.5, -0.5, log(3), -log(3)]] / VARIANCES), 1, 2, False),
    ("box_coder_decoder", PRIORS, CODES / VARIANCES[0], None, VARIANCES[0],
     Y([[1, 2, 9, 4], [1, 1, 9, 3]]), 1, 2),
    ("box_coder_decoder", PRIORS, np.float32([[0] * 4] * 4), VARIANCES, None,
     Y(PRIORS[[0, 0, 1, 1]]), 2, 2, 1, False),
    ("box_decoder", PRIORS, VARIANCES, CODES / VARIANCES, Y([[1, 2, 8, 3.5], [1, 1, 8, 3]]), 2,
     True, True, np.float32([3.5, 8])),
    ("box_decoder", PRIORS[:1], None, np.float32([0, 0, 9, 0]), Y([-153.75, 0, 157.75, 2]), 1,
     False),
    ("clip_box_to_image", ROIS, Y([[1, 0, 7, 4], [0, 2, 7, 4], [3, 3, 4, 3.5]]), 3, 5, 8),
    ("iou_similarity", BOXES[:1], BOXES, Y([1, 2 / 3, 3 / 7, 0]), 1, 4, 0.0, True),
    ("iou_similarity", BOXES[:1], BOXES, Y([1, 9 / 13, 7 / 15, 0]), 1, 4, 0.0, False),
    yolo(False),
    yolo(True),
    ("remove_small_boxes", BOXES, np.float32([30, 8]), Y([0, 1, -1, -1], np.int32), Y(2, np.int32),
     4, 2.0, False),
    ("remove_small_boxes", BOXES[::-1], np.float32([30, 30, 2]), Y([1, 2, 3, -1], np.int32),
     Y(3, np.int32), 4, 2.0),
    ("remove_small_boxes", BOXES, None, Y([0, 1, 2, -1], np.int64), Y(3, np.int64), 4, 2.0, False,
     False),
    ("sorted_nms", BOXES, Y([0, 2, 3, -1], np.int32), Host([3]), 4, 0.45, False),
    ("sorted_nms", BOXES, Y([0, 3, -1, -1], np.int64), Host([2]), 4, 0.45),
    ("multiclass_nms", np.stack([BOXES] * 2), np.stack([0 * SCORES, SCORES]), [],
     found((1, 0), (1, 2), (2, 1), (2, 3)), Host([4, 6, 5, 7]), Host([0, 0, 4]), 2, 4, 3, 6, -1,
     0.2, -1, 0.5, 0, True, 1.0, True, False),
    ("multiclass_nms", BOXES, SCORES, [], found((1, 0), (2, 1)), Host([]), Host([0, 2]), 1, 4, 3, 6,
     3, 0.2, 2, 0.5, 0, True, 1.0, False, False),
    ("multiclass_nms", BOXES, SCORES, [], found((1, 0), (2, 1)), Host([0, 1]), Host([0, 2]), 1, 4,
     3, 6, 3, 0.45, -1, 0.8, 0, True, 0.5, True, False),
    ("multiclass_nms", BOXES.repeat(3, 0), SCORES.T.copy(), [1, 3],
     found((1, 0), (2, 0), (1, 1), (2, 1), (2, 3)), Host([1, 2, 4, 5, 11]), Host([0, 2, 5]), 2, 0,
     3, 6, -1, 0.2, -1, 0.5, 0, True, 1.0, True, True),
    *regions(2, False, True),
    *regions(0, True, False),
    ("distribute_fpn_proposals_helper", np.float32([box(0, 0, s, s) for s in (2, 16, 14, 40, 200)]),
     [0, 2, 5], Y([[1, 1], [1, 0], [0, 2]], np.int32), Y([3, 4, 3, 5, 5], np.int32), 3, 5, 4, 16,
     False),
    ("correlation", FRAMES[0], FRAMES[1], Y(built((1, 9, 2, 3), correlated)), 1, 2, 4, 5, 3, 3, 2,
     2, 2, 1),
]  # fmt: skip
TestCases = suite(CASES, ("anchors", "box_coding", "suppression", "regions"))


@pytest.mark.parametrize("seed", range(3))
def test_suppression_agrees_with_onnx_runtime(seed):
    starts, sides = np.random.default_rng(seed).uniform(1, 20, (2, 60, 2))
    boxes, scores = np.float32(np.hstack([starts, starts + sides])), -np.arange(60, dtype="f")
    limits = np.int64([60]), np.float32([0.3])
    kept = onnx_runtime("NonMaxSuppression")(boxes[None], scores[None, None], *limits)[:, 2]
    index = Y([*kept, *[-1] * (60 - len(kept))], np.int32)
    check("kunlun-r200", "sorted_nms", [boxes, index, Host([len(kept)]), 60, 0.3, False])


def test_a_region_that_no_image_owns_is_a_finding():
    arguments = [FRAMES, Y([0] * 6), ROIS, np.int32([0, 1, 2]), 2, 2, 4, 5, 3, 1, 1, 1.0, 1, True]
    with pytest.raises(FindingError, match=r"out-of-bounds-read.*1 of the 3"):
        check("kunlun-r200", "roi_align", arguments)
