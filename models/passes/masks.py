"""Reading a few rows of a constant mask, which whole may be far larger than the model."""

from dataclasses import replace

import numpy as np

from xpusim.models.builder import Builder
from xpusim.models.evaluation import compute_node
from xpusim.models.graph import RESHAPE, Node, Value, map_args
from xpusim.numerics.activations import ACTIVATIONS, UNARY_LOGIC
from xpusim.numerics.arithmetic import ARITHMETIC
from xpusim.numerics.arrays import Array

_POINTWISE = {*ACTIVATIONS, *UNARY_LOGIC, *ARITHMETIC, "cast", "where"}
_MOST_STEPS = 64


class RowReader:
    """The `rows` of constants, counted along the last axis but one. Other axes may broadcast."""

    def __init__(self, b: Builder, rows: Array) -> None:
        self._b, self._rows = b, rows
        self._known: dict[Value, Array | None] = {}

    def read(self, value: Value) -> Array | None:
        """None where they cannot be had without making the whole."""
        if value not in self._known:
            self._known[value] = None
            if value.constant and len(self._known) <= _MOST_STEPS:
                self._known[value] = self._computed(value)
        return self._known[value]

    def _computed(self, value: Value) -> Array | None:
        b, node, rows = self._b, value.source, self._rows
        is_tall = value.ndim > 1 and value.shape[-2] > 1
        if b.is_fixed(value):
            return b.known(value).take(rows, -2) if is_tall else b.known(value)
        if not (isinstance(node, Node) and is_tall):
            return None
        matrix = len(rows), value.shape[-1]
        if node.op == "full":
            return self._call(replace(node, attrs={**node.attrs, "shape": matrix}), [])
        operands = [x for x in map(self.read, node.inputs) if x is not None]
        if not operands or len(operands) < len(node.inputs):
            return None
        if node.op in _POINTWISE:
            return self._call(node, operands)
        x, source = operands[0], node.inputs[0].shape
        x = np.broadcast_to(x, (*x.shape[:-2], *matrix)) if node.op != RESHAPE else x
        if node.op in ("tril", "triu"):
            beyond = np.arange(matrix[1]) - rows[:, None] - node.attrs.get("diagonal", 0)
            return np.where(beyond <= 0 if node.op == "tril" else beyond >= 0, x, x.dtype.type(0))
        if node.op == RESHAPE and source[-2:] == value.shape[-2:] and x.size <= np.prod(matrix):
            return x.reshape(x.shape[-2:])
        is_whole = (
            node.op == "slice"
            and source == value.shape
            and min(node.attrs.get("strides") or [1]) > 0
        )
        return x if is_whole or node.op == "expand" else None

    def _call(self, node: Node, operands: list[Array]) -> Array:
        parts = {
            v: Value(v.name, x.shape, v.dtype) for v, x in zip(node.inputs, operands, strict=True)
        }
        known = {parts[value]: x for value, x in zip(node.inputs, operands, strict=True)}
        small = replace(node, args=map_args(node.args, parts.__getitem__))
        return compute_node(self._b.recorder.evaluator, small, known)[0]
