"""Layout assignment: the fewest transfers, and every operator that it moves to NHWC."""

from itertools import product

import numpy as np
import pytest
from graphs import A100, R200, T4, TO_FIRST, TO_LAST, XEON, Net, moves
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto

from xpusim.kernels.registry import REGISTRY
from xpusim.models.passes import layout

SHAPE = (1, 8, 4, 4)
# The layout that each kind of node needs on a GPU, its operands, and how to write it.
KINDS = {
    "conv": ("NHWC", 1, lambda n, x: n.conv(x, kernel=1)),
    "rows": ("NCHW", 1, lambda n, x: n.dense(x, SHAPE[-1])),
    "pool": (None, 1, lambda n, x: n.MaxPool(x, kernel_shape=[3, 3], pads=[1] * 4)),
    "abs": (None, 1, lambda n, x: n.Abs(x)),
    "max": (None, 2, lambda n, x, y: n.Max(x, y)),
}


@st.composite
def wirings(draw):
    """Each node's kind and operands, and the outputs. Tensor 0 is the input."""
    nodes = []
    for made in range(1, draw(st.integers(3, 11))):
        kind = draw(st.sampled_from(["conv", "max", *KINDS]))
        nodes.append(
            (kind, [draw(st.integers(max(0, made - 3), made - 1)) for _ in range(KINDS[kind][1])])
        )
    unread = set(range(len(nodes) + 1)).difference(*(operands for _, operands in nodes))
    return nodes, sorted(unread | draw(st.sets(st.integers(1, len(nodes)), max_size=1)))


def transfers_of_every_choice(nodes, outputs):
    """The first leaves all that it can in NCHW."""
    options = [[KINDS[kind][0]] if KINDS[kind][0] else ["NCHW", "NHWC"] for kind, _ in nodes]
    for choice in product(*options):
        made = ["NCHW", *choice]
        reads = [(i, "NCHW") for i in outputs]
        reads += [
            (i, own) for own, (_, operands) in zip(choice, nodes, strict=True) for i in operands
        ]
        yield len({i for i, wanted in reads if wanted != made[i]})


@settings(max_examples=40)
@given(wirings())
def test_transfers_are_the_fewest_possible(wiring):
    n, (nodes, wanted) = Net(), wiring
    tensors = [n.input(*SHAPE)]
    for kind, operands in nodes:
        tensors.append(KINDS[kind][2](n, *(tensors[i] for i in operands)))
    outputs, counts = [tensors[i] for i in wanted], list(transfers_of_every_choice(*wiring))
    assert moves(n.check(outputs, A100)) == min(counts)
    assert moves(n.estimate(outputs, A100, no_pass=["layout"])) == counts[0]


def _quantised(n, x, shape, **attrs):
    levels = n.noise(*shape, low=0.5, high=1.0), np.zeros(shape, np.int8)
    return n.DequantizeLinear(n.QuantizeLinear(x, *levels, **attrs), *levels, **attrs)


def _as_float(n, x):
    return n.Cast(x, to=TensorProto.FLOAT)


def _cropped(n, x):
    roi, sizes = [0, 0, 0.1, 0.3, 1, 1, 0.9, 0.8], [2, 8, 4, 6]
    mode = {"coordinate_transformation_mode": "tf_crop_and_resize", "mode": "linear"}
    return n.Resize(x, roi, None, sizes, **mode)


BETWEEN = {
    "batch_norm": lambda n, x: n.batch_norm(n.Abs(x)),
    "group_norm": lambda n, x: n.InstanceNormalization(x, *n.noise(2, 8)),
    "pool2d": lambda n, x: n.AveragePool(x, kernel_shape=[2, 3], pads=[1, 0, 0, 2]),
    "conv2d": lambda n, x: n.conv(x, group=8, strides=[1, 2]),
    "concat": lambda n, x: n.Concat(x, n.noise(2, 8, 2, 5), axis=-2),
    "split": lambda n, x: n.Split(x, [3, 5], axis=1, outputs=2)[1],
    "slice": lambda n, x: n.Slice(x, [4, 1], [0, 7], [-1, 1], [-2, 1]),
    "pad": lambda n, x: n.Pad(x, [0, 1, 2, 0, 0, 0, 1, 3], mode="reflect"),
    "resize": lambda n, x: n.Resize(x, None, [1.0, 1.0, 2.0, 3.0], mode="linear"),
    "resize to a crop": _cropped,
    "tile": lambda n, x: n.Tile(x, [1, 2, 3, 1]),
    "softmax": lambda n, x: n.Softmax(x, axis=1),
    "log_softmax": lambda n, x: n.LogSoftmax(x),
    "cumsum": lambda n, x: n.CumSum(x, 2),
    "topk": lambda n, x: n.TopK(x, [2], outputs=2)[0],
    "argmax": lambda n, x: _as_float(n, n.ArgMax(x, axis=2)),
    "argmin": lambda n, x: _as_float(n, n.ArgMin(x, axis=3)),
    "mean": lambda n, x: n.ReduceMean(x, [-1]),
    "sum": lambda n, x: n.ReduceSum(x, [0, 2]),
    "prod": lambda n, x: n.ReduceProd(x, [2]),
    "max": lambda n, x: n.Mul(x, n.ReduceMax(x, [1])),
    "min": lambda n, x: n.Mul(x, n.ReduceMin(x, [0, 1], keepdims=0)),
    "prelu": lambda n, x: n.PRelu(x, n.noise(8, 1, 1)),
    "where": lambda n, x: n.Where(n.Or(n.IsNaN(x), n.Not(n.Less(x, n.noise(5)))), x, 2.0),
    "quantize_linear": lambda n, x: _quantised(n, x, ()),
    "dequantize_linear by channel": lambda n, x: _quantised(n, x, (8,)),
    "dequantize_linear by row": lambda n, x: _quantised(n, x, (3,), axis=-2),
}


@pytest.mark.parametrize("name", BETWEEN)
def test_an_operator_between_convolutions_needs_no_transfer(name):
    n = Net()
    y = n.conv(BETWEEN[name](n, n.conv(n.input(2, 3, 3, 5))))
    report = n.check(y, T4, precision="float32", layer_errors=True, no_pass=["quantised"])
    assert name.split()[0] in {launch.operator for launch in report.launches}
    assert moves(report) == 2
    assert max(layer.error for layer in report.model.layers) < 1e-5


def test_every_operator_with_attributes_to_move_is_tried():
    assert set(layout._IN_NHWC) <= {name.split()[0] for name in BETWEEN} <= set(REGISTRY.names())


@pytest.mark.parametrize(
    ("axes", "transfers"), [([2, 3], 1), ([1], 1), ([0, 2, 3], 1), (None, 1), ([2], 2), ([0], 2)]
)
def test_a_reduction_reads_nhwc_if_what_is_left_is_in_order(axes, transfers):
    n = Net()
    y = n.ReduceMean(n.conv(n.input(2, 3, 3, 5)), axes, keepdims=0)
    assert moves(n.check(y, A100)) == transfers


@pytest.mark.parametrize("device", [A100, XEON])
def test_a_channels_last_models_own_transposes_vanish(device):
    n = Net()
    x = n.input(1, 4, 6, 8)
    for _ in range(2):
        x = n.Abs(n.Transpose(n.conv(n.Transpose(x, perm=TO_FIRST)), perm=TO_LAST))
    assert moves(n.check(x, device)) == 0
    assert moves(n.check(x, device, no_pass=["layout", "conv-fusion", "views"])) == 4


@pytest.mark.parametrize(("device", "transfers"), [(A100, 0), (R200, 1)])
def test_an_input_may_come_as_nhwc(device, transfers):
    n = Net()
    x = n.input(1, 8, 4, 6)
    y = n.GlobalAveragePool(n.conv(x))
    given = {"inputs": {x: n.inputs[x].transpose(TO_LAST)}, "layouts": {x: "NHWC"}}
    assert moves(n.check(y, device, layer_errors=True, **given)) == transfers


def test_without_fusion_nothing_asks_for_nhwc():
    n = Net()
    y = n.conv(n.conv(n.input(*SHAPE)))
    assert moves(n.check(y, A100, precision="float16", no_pass=["conv-fusion"])) == 0


@pytest.mark.parametrize(("device", "transfers"), [(A100, 2), (T4, 0)])
def test_a_refused_convolution_is_nhwc_only_for_tensor_cores(device, transfers):
    n = Net()
    assert moves(n.check(n.conv(n.input(*SHAPE)), device, precision="bfloat16")) == transfers
