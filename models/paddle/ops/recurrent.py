"""`rnn`, as one of the registry's recurrent operators for each of its layers."""

from collections.abc import Sequence
from typing import Any

from xpusim.devices import Unimplemented
from xpusim.kernels.enforce import enforce
from xpusim.memory import int32, int64
from xpusim.models.builder import Builder
from xpusim.models.graph import Value
from xpusim.models.paddle.lowering import PaddleNode, Results, literal, stands_in_for

# Each mode's operator, which of Paddle's gates each of that one's is, and its attributes.
_MODES: dict[str, tuple[str, list[int], dict[str, Any]]] = {
    "LSTM": ("lstm", [0, 3, 1, 2], {}),
    "GRU": ("gru", [1, 0, 2], {"linear_before_reset": True}),
    "RNN_TANH": ("simple_rnn", [0], {}),
    "RNN_RELU": ("simple_rnn", [0], {"activations": ["relu"]}),
}


@stands_in_for("rnn", "rnn_")
def rnn(b: Builder, node: PaddleNode) -> Results:
    """Each layer and direction has a weight for the input and one for the state. Biases follow."""
    mode, layers = node.attrs["mode"], node.attrs["num_layers"]
    enforce(mode in _MODES, f"There is no mode '{mode}'; Paddle has {', '.join(_MODES)}.")
    if layers > 1 and node.attrs.get("dropout_prob") and not node.attrs.get("is_test"):
        raise Unimplemented("It is in training mode; export the model after model.eval().")
    (op, gates, attrs), directions = _MODES[mode], 1 + node.attrs["is_bidirec"]
    x, parameters, per_layer = node[0], node.tensors(2), 2 * directions
    enforce(
        len(parameters) == 2 * per_layer * layers,
        f"It needs {2 * per_layer * layers} weights and biases, not {len(parameters)}.",
    )
    lengths = b.cast(node[3], int32) if node.has(3) else None
    initial = [_by_layer(b, state, layers) for state in node.tensors(1)]
    direction, finals = "bidirectional" if directions == 2 else "forward", []
    for layer in range(layers):
        weights = parameters[layer * per_layer :][:per_layer]
        biases = parameters[(layers + layer) * per_layer :][:per_layer]
        out, *states = b.ops(
            op,
            x,
            _regrouped(b, weights[::2], gates),
            _regrouped(b, weights[1::2], gates),
            b.reshape(_regrouped(b, biases, gates), (directions, -1)),
            lengths,
            *(state[layer] for state in initial),
            direction=direction,
            **attrs,
        )
        x = b.reshape(b.transpose(out, (0, 2, 1, 3)), (*x.shape[:2], directions * out.shape[3]))
        finals.append(states)
    joined = (b.op("concat", e, axis=0) if layers > 1 else e[0] for e in zip(*finals, strict=True))
    return [x, None, tuple(joined)]


def _by_layer(b: Builder, state: Value, layers: int) -> Sequence[Value]:
    sections = [state.shape[0] // layers] * layers
    return b.ops("split", state, sections=sections, axis=0) if layers > 1 else [state]


def _regrouped(b: Builder, parameters: Sequence[Value], gates: list[int]) -> Value:
    """Stacked, each with its gates in this order."""
    parts = [b.reshape(each, (1, len(gates), -1)) for each in parameters]
    ordered = b.op("gather", b.op("concat", parts, axis=0), literal(b, gates, int64), axis=1)
    return b.reshape(ordered, (len(parameters), *parameters[0].shape))
