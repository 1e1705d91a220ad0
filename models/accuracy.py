"""Where error enters: each layer's results beside those of a run at full precision."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from xpusim.devices.numerics.halves import widen
from xpusim.memory.dtypes import Array
from xpusim.models.executor import Execution
from xpusim.models.graph import Graph, Node, Value

# Masks are written as -1e9, or as more.
_MASK = 1e8


class LayerError(NamedTuple):
    """The largest difference over the reference's peak, and how much of it its inputs lacked."""

    total: float
    added: float


class Comparison:
    """The reference runs only as far ahead as it must, so that few of its results are held."""

    def __init__(self, graph: Graph, reference: Execution) -> None:
        self._reference = reference
        self._steps = reference.steps({})
        available = {_origin(value) for node in reference.graph.nodes for value in node.outputs}
        made = (_origin(value) for node in graph.nodes for value in node.outputs)
        self._wanted = Counter(value for value in made if value in available)
        self._ahead: dict[Value, Array] = {}
        self._errors: dict[Value, float] = {}
        self.layers: dict[str, LayerError] = {}

    def observe(self, node: Node, run: Execution) -> None:
        inherited = max((self._errors.get(value, 0.0) for value in node.inputs), default=0.0)
        for value in node.outputs:
            expected = self._expected(_origin(value))
            if expected is None:
                self._errors[value] = inherited if value is node.output else 0.0
                continue
            got = run.tensors[value].region().array()
            got = got.transpose(0, 3, 1, 2) if value.channels_last else got
            self._errors[value] = error = _relative_error(got.reshape(expected.shape), expected)
            before = self.layers.get(node.layer, LayerError(0.0, 0.0))
            added = before.added + max(0.0, error - inherited)
            self.layers[node.layer] = LayerError(max(before.total, error), added)

    def _expected(self, origin: Value) -> Array | None:
        if not self._wanted[origin]:
            return None
        while origin not in self._ahead:
            for value in next(self._steps).outputs:
                if self._wanted[_origin(value)]:
                    self._ahead[_origin(value)] = self._reference.tensors[value].region().array()
        self._wanted[origin] -= 1
        return self._ahead[origin] if self._wanted[origin] else self._ahead.pop(origin)


def _origin(value: Value) -> Value:
    return value.origin or value


def _relative_error(got: Array, expected: Array) -> float:
    """Masks are left out: huge in any type, they would hide every other difference."""
    a, b = widen(got).astype(np.float64), widen(expected).astype(np.float64)
    with np.errstate(all="ignore"):
        ordinary = np.abs(b) < _MASK
        if not np.isfinite(a[np.isfinite(b) & (b > -_MASK)]).all():
            return 1.0
        peak = np.abs(b[ordinary]).max(initial=0) or 1
        return float(np.abs(a[ordinary] - b[ordinary]).max(initial=0) / peak)
