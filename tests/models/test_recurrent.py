"""LSTM, GRU and RNN, against ONNX Runtime."""

from collections import Counter

import numpy as np
import pytest
from graphs import A100, K200, R200, XEON
from runtime_graphs import RuntimeNet

from xpusim.devices import InvalidArgument, Unimplemented

GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}
CELLS = [("LSTM", {}), ("GRU", {}), ("GRU", {"linear_before_reset": 1}), ("RNN", {})]


def layer(n, op, steps=5, lengths=(5, 2, 0), full=True, **attrs):
    count, rows = 1 + (attrs.get("direction") == "bidirectional"), GATES[op] * 6
    operands = [n.input(steps, 3, 4), n.noise(count, rows, 4), n.noise(count, rows, 6) / 2]
    if full:
        operands += [n.noise(count, 2 * rows), n.given(np.int32(lengths)), n.input(count, 3, 6)]
        operands += [n.input(count, 3, 6), n.noise(count, 18)] * (op == "LSTM")
    return n.node(op, *operands, outputs=2 + (op == "LSTM"), **{"hidden_size": 6} | attrs)


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(("op", "attrs"), CELLS)
def test_every_operand_in_every_direction(op, attrs, direction):
    n = RuntimeNet()
    n.matches(layer(n, op, direction=direction, **attrs))


@pytest.mark.parametrize(
    ("op", "attrs"),
    [
        ("LSTM", {"clip": 0.4}),
        ("LSTM", {"input_forget": 1}),
        ("GRU", {"clip": 0.4}),
        ("RNN", {"clip": 0.4, "activations": ["Relu"]}),
        (
            "LSTM",
            {
                "direction": "bidirectional",
                "activations": [
                    "HardSigmoid",
                    "Softsign",
                    "ScaledTanh",
                    "Sigmoid",
                    "Elu",
                    "Affine",
                ],
                "activation_alpha": [0.3, 0.9, 0.7, 0.5],
                "activation_beta": [0.4, 1.2, 0.1],
            },
        ),
        ("GRU", {"activations": ["Sigmoid", "LeakyRelu"], "activation_alpha": [0.2]}),
    ],
)
def test_attributes(op, attrs):
    n = RuntimeNet()
    n.matches(layer(n, op, **attrs))


@pytest.mark.parametrize("scales", [(2,), (2, 24)])
def test_an_lstm_with_8_bit_weights(scales):
    n = RuntimeNet()
    weights = [n.integers("int8", -64, 64, 2, depth, 24) for depth in (4, 6)]
    grids = [(n.noise(*scales, low=0.005, high=0.01), np.zeros(scales, "int8")) for _ in weights]
    operands = n.input(5, 3, 4), *weights, n.noise(2, 48), *[None] * 4, *grids[0], *grids[1]
    outputs = n.ms.DynamicQuantizeLSTM(
        *operands, hidden_size=6, direction="bidirectional", outputs=3
    )
    # A last bit may round the state to the next of its 256 levels.
    launches = n.matches(outputs, 2e-3).launches
    assert sum(each.name == "dynamic_quantize" for each in launches) == 2 * (1 + 5)
    n.check(outputs, A100, precision="float16")


@pytest.mark.parametrize(("device", "precision"), [(K200, "native"), (A100, "float16")])
@pytest.mark.parametrize(("op", "attrs"), CELLS)
def test_other_precisions(op, attrs, device, precision):
    n = RuntimeNet()
    n.check(layer(n, op, direction="bidirectional", **attrs), device, precision=precision)


@pytest.mark.parametrize(("op", "attrs"), CELLS)
def test_a_long_sequence_is_one_layer_with_launches_for_each_step(op, attrs):
    n = RuntimeNet()
    report = n.estimate(layer(n, op, 100, full=False, **attrs), R200)
    names = Counter(launch.name.rpartition("_")[2] for launch in report.launches)
    twice = op == "GRU" and not attrs
    assert (names["product"], names["gates"], names["reset"]) == (
        101 + 100 * twice,
        100,
        100 * twice,
    )
    assert len(report.model.layers) == 1


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"lengths": (6, 1, 1)}, InvalidArgument, "give ones from 0 to 5"),
        ({"hidden_size": 7}, InvalidArgument, "hidden_size is 7"),
        ({"direction": "sideways"}, InvalidArgument, "'forward', 'reverse' or"),
        ({"activations": ["Sigmoid", "Tanj", "Tanh"]}, InvalidArgument, "no activation 'tanj'"),
        ({"activations": ["Tanh"]}, InvalidArgument, "takes 3 activations"),
        ({"steps": 2**17 + 1}, Unimplemented, "the limit is 131,072"),
    ],
)
def test_bad_layers_are_refused(options, error, message):
    n = RuntimeNet()
    with pytest.raises(error, match=message):
        n.run(layer(n, "LSTM", **options), XEON)
