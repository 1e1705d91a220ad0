"""Activations and norms that exporters spell out in several nodes, made one launch again."""

from collections.abc import Iterator

import numpy as np

from xpusim.devices.numerics.activations import ACTIVATIONS
from xpusim.devices.numerics.arithmetic import ARITHMETIC
from xpusim.memory.dtypes import Array
from xpusim.models.builder import Builder
from xpusim.models.graph import Graph, Node, Value
from xpusim.models.passes.rewriting import (
    Rewriter,
    activation_of,
    as_vector,
    is_along,
    merged,
    other_operand,
    scalar,
)

# An activation has many spellings, so it is recognised by its values at these points.
_POINTS = np.concatenate([np.linspace(-12, 12, 385), np.geomspace(13, 1e4, 32) * [[-1], [1]]], None)
_KNOWN: dict[str, tuple[str, dict[str, bool]]] = {
    "gelu": ("gelu", {}),
    "gelu_tanh": ("gelu", {"approximate": True}),
    "silu": ("silu", {}),
    "hardswish": ("hardswish", {}),
}
_MOST_NODES = 12


def fuse(graph: Graph, b: Builder) -> Graph:
    rewriter = Rewriter(graph)
    for node in rewriter.anchors("mean"):
        _fuse_norm(rewriter, b, node)
    for node in rewriter.anchors("multiply", "divide"):
        _fuse_activation(rewriter, b, node)
    return rewriter.result()


def _fuse_activation(rewriter: Rewriter, b: Builder, last: Node) -> None:
    """Peel off elementwise nodes until one tensor feeds them all, and see what they compute."""
    out, chain, frontier = last.output, list[Node](), [last.output]
    while out.dtype.is_float and len(chain) < _MOST_NODES:
        # A tensor can be peeled once everything that reads it has been.
        inner = (v for v in frontier if v is out or all(r in chain for r in rewriter.readers[v]))
        nodes = (rewriter.producers.get(value) for value in inner)
        node = next((each for each in nodes if each and _is_pointwise(each)), None)
        if node is None:
            return
        chain.insert(0, node)
        frontier.remove(node.output)
        frontier += [v for v in dict.fromkeys(node.inputs) if v not in frontier and not v.constant]
        if len(frontier) == 1 and len(chain) > 1 and frontier[0].shape == out.shape:
            curve = _curve(b, chain, frontier[0])
            tolerance = 1e-6 if out.dtype.itemsize > 2 else 4e-3
            errors = {} if curve is None else {name: _error(curve, name) for name in _KNOWN}
            if errors and errors[best := min(errors, key=errors.__getitem__)] < tolerance:
                op, attrs = _KNOWN[best]
                rewriter.replace(chain, merged(chain, op, frontier, attrs))
                return


def _is_pointwise(node: Node) -> bool:
    known = node.op in ACTIVATIONS or node.op in ARITHMETIC or node.op == "clip"
    return known and all(value.size == 1 for value in node.inputs if value.constant)


def _curve(b: Builder, chain: list[Node], x: Value) -> Array | None:
    curves: dict[Value, Array] = {x: _POINTS}
    for node in chain:
        for value in node.inputs:
            if value not in curves:
                if (number := scalar(b, value)) is None:
                    return None
                curves[value] = np.full_like(_POINTS, number)
        operands, out = [curves[value] for value in node.inputs], np.empty_like(_POINTS)
        with np.errstate(all="ignore"):
            if node.op in ARITHMETIC:
                ARITHMETIC[node.op][0](*operands, out=out)
            elif node.op == "clip":
                np.clip(operands[0], node.attrs.get("min"), node.attrs.get("max"), out=out)
            else:
                name, parameters = activation_of(node)
                ACTIVATIONS[name].apply(operands[0], out, parameters)
        curves[node.output] = out
    return out


def _error(curve: Array, name: str) -> float:
    expected = np.empty_like(_POINTS)
    with np.errstate(all="ignore"):
        ACTIVATIONS[name].apply(_POINTS, expected)
        errors = np.abs(curve - expected) / np.maximum(1, np.abs(expected))
    return float(np.nan_to_num(errors, nan=1).max())


def _fuse_norm(rewriter: Rewriter, b: Builder, variance: Node) -> None:
    """x / sqrt(mean(x * x) + epsilon), where x may be centred, then a scale and a bias."""
    square = rewriter.producers.get(variance.inputs[0])
    if not (square and _is_square(b, square) and _is_row_mean(variance)):
        return
    x, chain = square.inputs[0], [square, variance]

    def then(*ops: str) -> Node | None:
        node = rewriter.only_reader(chain[-1].output)
        if node and node.op in ops:
            chain.append(node)
            return node
        return None

    shift = then("add")
    epsilon = scalar(b, other_operand(shift, variance.output)) if shift else None
    if epsilon is None or epsilon < 0 or not (root := then("sqrt")):
        return
    step = then("divide", "reciprocal")
    if step and step.inputs != [x, root.output]:
        inverts = step.op == "reciprocal" or scalar(b, step.inputs[0]) == 1
        product = then("multiply") if inverts else None
        step = product if product and other_operand(product, step.output) is x else None
    if step is None or step.output.shape != x.shape:
        return
    centre = rewriter.producers.get(x)
    mean = centre and centre.op == "subtract" and rewriter.producers.get(centre.inputs[1])
    if centre and mean and _is_row_mean(mean) and mean.inputs[0] is centre.inputs[0]:
        op, x, chain = "layer_norm", centre.inputs[0], [mean, centre, *chain]
    else:
        op = "rms_norm"
    gains = list(_gains(rewriter, b, chain, ("multiply", "add")[: 1 + (op == "layer_norm")]))
    rewriter.replace(chain, merged(chain, op, [x, *gains], {"epsilon": epsilon}))


def _gains(
    rewriter: Rewriter, b: Builder, chain: list[Node], ops: tuple[str, ...]
) -> Iterator[Value | None]:
    """The constant that each of these operators applies next, as the chain grows by it."""
    for op in ops:
        x = chain[-1].output
        node = rewriter.only_reader(x)
        if node and node.op == op and is_along(gain := other_operand(node, x), x, -1):
            chain.append(node)
            yield as_vector(b, gain, x.shape[-1])
        else:
            yield None


def _is_square(b: Builder, node: Node) -> bool:
    if node.op == "pow":
        return scalar(b, node.inputs[1]) == 2
    return node.op == "square" or (node.op == "multiply" and node.inputs[0] is node.inputs[1])


def _is_row_mean(node: Node) -> bool:
    if node.op != "mean":
        return False
    x = node.inputs[0]
    last = tuple(node.attrs.get("axis", ())) in ((-1,), (x.ndim - 1,))
    return last and node.output.ndim == x.ndim > 0 and x.dtype.is_float
