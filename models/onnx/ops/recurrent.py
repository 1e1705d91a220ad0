"""LSTM, GRU and RNN, each as one node however long its sequence."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from xpusim.configs.errors import suggest
from xpusim.kernels.enforce import enforce
from xpusim.models.builder import Builder
from xpusim.models.graph import Value
from xpusim.models.onnx.lowering import OnnxNode, lowers

_OPERATORS = {"LSTM": "lstm", "GRU": "gru", "RNN": "simple_rnn"}
# Each one's name here, and its default alpha and beta if it takes them.
_ACTIVATIONS: dict[str, tuple[str, tuple[float, ...]]] = {
    **{name: (name, ()) for name in ("relu", "tanh", "sigmoid", "softsign", "softplus")},
    "affine": ("affine", (1.0, 0.0)),
    "leakyrelu": ("leaky_relu", (0.01,)),
    "thresholdedrelu": ("thresholded_relu", (1.0,)),
    "scaledtanh": ("scaled_tanh", (1.0, 1.0)),
    "hardsigmoid": ("hardsigmoid", (0.2, 0.5)),
    "elu": ("elu", (1.0,)),
}
_SWAP = (1, 0, 2)


@lowers("com.microsoft.DynamicQuantizeLSTM")
def quantised_lstm(b: Builder, node: OnnxNode) -> Value | Sequence[Value | None]:
    """Its weights have their gates last."""
    weights = [b.transpose(node[position], (0, 2, 1)) for position in (1, 2)]
    return recurrent(b, replace(node, op_type="LSTM", inputs=[node[0], *weights, *node.inputs[3:]]))


@lowers(*_OPERATORS)
def recurrent(b: Builder, node: OnnxNode) -> tuple[Value, ...]:
    operands = [node[0], node[1], node[2], *node.inputs[3:]]
    size = node.attrs.get("hidden_size")
    enforce(
        size is None or node[2].shape[-1:] == (size,),
        f"hidden_size is {size}, so R must have that many columns.",
    )
    batch_first = node.attrs.get("layout")
    if batch_first:
        operands = [
            b.transpose(each, _SWAP) if each and position in (0, 5, 6) else each
            for position, each in enumerate(operands)
        ]
    out, *states = b.ops(_OPERATORS[node.op_type], *operands, **_attributes(node))
    if batch_first:
        return b.transpose(out, (2, 0, 1, 3)), *(b.transpose(each, _SWAP) for each in states)
    return out, *states


def _attributes(node: OnnxNode) -> dict[str, Any]:
    given = node.attrs
    attrs: dict[str, Any] = {name: given[name] for name in ("direction", "clip") if name in given}
    attrs |= {name: True for name in ("input_forget", "linear_before_reset") if given.get(name)}
    if names := [name.lower() for name in given.get("activations", ())]:
        if node.op_type == "RNN" and given.get("direction") != "bidirectional":
            names = names[:1]  # its default has two, and some exporters write that out
        for name in names:
            enforce(
                name in _ACTIVATIONS,
                f"There is no activation '{name}'. {suggest(name, _ACTIVATIONS)}",
            )
        # An activation takes the next alpha and the next beta only if it has a use for them.
        queues = [iter(given.get(f"activation_{each}", ())) for each in ("alpha", "beta")]
        attrs["activations"] = [_ACTIVATIONS[name][0] for name in names]
        attrs["activation_params"] = [
            next(queue, default)
            for name in names
            for queue, default in zip(queues, _ACTIVATIONS[name][1], strict=False)
        ]
    return attrs
