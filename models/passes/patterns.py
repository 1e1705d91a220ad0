"""Activations and norms that exporters spell out in several nodes, made one launch again."""

from functools import cache

import numpy as np

from xpusim.models.builder import Builder
from xpusim.models.graph import Node, Value
from xpusim.models.passes.norms import fuse_norm
from xpusim.models.passes.rewriting import Rewriter, activation_of, is_built_in, merged, scalar
from xpusim.numerics.activations import ACTIVATIONS
from xpusim.numerics.arithmetic import ARITHMETIC
from xpusim.numerics.arrays import Array

# An activation has many spellings, so it is recognised by its values at these points. They lie on
# no round grid, where rounding would go unseen.
_MAGNITUDES = np.concatenate([np.linspace(0, 4 * np.pi, 192), np.geomspace(13, 1e30, 64)])
_POINTS = np.concatenate([-_MAGNITUDES, _MAGNITUDES])
_KNOWN: dict[str, tuple[str, dict[str, bool]]] = {
    "gelu": ("gelu", {}),
    "gelu_tanh": ("gelu", {"approximate": True}),
    **{name: (name, {}) for name in ("silu", "hardswish", "hardsigmoid", "mish")},
}
# By the bytes of an element: what rounding the constants to that type can explain.
_TOLERANCE = {2: 4e-3, 4: 1e-6, 8: 1e-12}
_MOST_NODES = 12


def fuse(rewriter: Rewriter, b: Builder) -> None:
    for node in rewriter.anchors("mean"):
        fuse_norm(rewriter, b, node)
    for node in rewriter.anchors("multiply", "divide", "add"):
        _fuse_activation(rewriter, b, node)


def _fuse_activation(rewriter: Rewriter, b: Builder, last: Node) -> None:
    """Peel off elementwise nodes until one tensor feeds them all, and see what they compute."""
    out, chain, frontier = last.output, list[Node](), [last.output]
    while out.dtype.is_float and len(chain) < _MOST_NODES:
        # A tensor can be peeled once everything that reads it has been.
        inner = (v for v in frontier if v is out or all(r in chain for r in rewriter.readers[v]))
        nodes = (rewriter.producer(value) for value in inner)
        node = next((each for each in nodes if each and _is_pointwise(each)), None)
        if node is None:
            return
        chain.insert(0, node)
        frontier.remove(node.output)
        frontier += [v for v in dict.fromkeys(node.inputs) if v not in frontier and not v.constant]
        if len(frontier) == 1 and len(chain) > 1 and frontier[0].shape == out.shape:
            curve = _curve(b, chain, frontier[0])
            tolerance = _TOLERANCE[out.dtype.itemsize]
            errors = {} if curve is None else {name: _error(curve, name) for name in _KNOWN}
            if errors and errors[best := min(errors, key=errors.__getitem__)] < tolerance:
                op, attrs = _KNOWN[best]
                if is_built_in(op):
                    rewriter.replace(chain, merged(chain, op, frontier, attrs))
                return


def _is_pointwise(node: Node) -> bool:
    known = node.op in ACTIVATIONS or node.op in ARITHMETIC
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
            else:
                name, parameters = activation_of(node)
                ACTIVATIONS[name].apply(operands[0], out, parameters)
        curves[node.output] = out
    return out


def _error(curve: Array, name: str) -> float:
    expected = _known_curve(name)
    worst = float((np.abs(curve - expected) / np.maximum(1, np.abs(expected))).max())
    return 1.0 if np.isnan(worst) else worst


@cache
def _known_curve(name: str) -> Array:
    values = np.empty_like(_POINTS)
    with np.errstate(all="ignore"):
        ACTIVATIONS[name].apply(_POINTS, values)
    return values
