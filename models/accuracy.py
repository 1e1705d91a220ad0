"""Where error enters: each layer's results beside those of a run at full precision."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from xpusim.devices import Context
from xpusim.models.evaluation import compute_node
from xpusim.models.executor import Execution
from xpusim.models.graph import Graph, Node, Value
from xpusim.numerics.arrays import Array
from xpusim.numerics.halves import widen
from xpusim.numerics.narrow import widened

# Masks are written as -1e9, or as more.
_MASK = 1e8


class LayerError(NamedTuple):
    """The largest difference over the reference's peak; `added` is the layer's own."""

    total: float
    added: float


class LayerComparison:
    """A run beside its reference, whose `steps` go only as far ahead as they must."""

    def __init__(
        self, graph: Graph, reference: Execution, steps: Iterator[Node], evaluator: Context
    ) -> None:
        self._reference = reference
        self._evaluator = evaluator
        self._steps = steps
        self._producers = reference.graph.producers()
        self._twins = {_origin(value): value for value in self._producers}
        made = (_origin(value) for node in graph.nodes for value in node.outputs)
        self._wanted = Counter(value for value in made if value in self._twins)
        self._ahead: dict[Value, Array] = {}
        # What a later node will overwrite, as it was before.
        self._before: dict[Value, Array | None] = {
            node.inputs[0]: None for node in graph.nodes if node.attrs.get("in_place")
        }
        self.layers: dict[str, LayerError] = {}

    def observe(self, node: Node, run: Execution) -> None:
        for value in node.outputs:
            if value in self._before:
                self._before[value] = _held(run, value).copy()
            if (expected := self._expected(_origin(value))) is not None:
                got = _held(run, value).reshape(expected.shape)
                alone = self._from_own_inputs(node, value, run)
                before = self.layers.get(node.layer, LayerError(0.0, 0.0))
                self.layers[node.layer] = LayerError(
                    max(before.total, _relative_error(got, expected)),
                    max(before.added, _relative_error(got, alone)),
                )
        if node.attrs.get("in_place"):
            self._before.pop(node.inputs[0], None)

    def _from_own_inputs(self, node: Node, value: Value, run: Execution) -> Array:
        """What the reference makes of the run's own tensors, error and all."""
        live = {
            self._twins[_origin(each)]: each
            for each in run.tensors
            if _origin(each) in self._twins and each not in node.outputs
        }
        wanted, known = self._twins[_origin(value)], dict[Value, Array]()
        pending = [wanted]
        while pending:
            twin = pending[-1]
            maker = self._producers.get(twin)
            if twin in live:
                before = self._before.get(live[twin])
                own = _held(run, live[twin]) if before is None else before
                known[twin] = own.astype(twin.dtype.numpy).reshape(twin.shape)
            elif maker is None:
                known[twin] = _held(self._reference, twin)
            elif missing := [each for each in maker.inputs if each not in known]:
                pending += missing
                continue
            elif twin not in known:
                results = compute_node(self._evaluator, maker, known)
                known.update(zip(maker.outputs, results, strict=True))
            pending.pop()
        return known[wanted]

    def _expected(self, origin: Value) -> Array | None:
        if not self._wanted[origin]:
            return None
        while origin not in self._ahead:
            for value in next(self._steps).outputs:
                if self._wanted[_origin(value)]:
                    self._ahead[_origin(value)] = _held(self._reference, value)
        self._wanted[origin] -= 1
        return self._ahead[origin] if self._wanted[origin] else self._ahead.pop(origin)


def _held(execution: Execution, value: Value) -> Array:
    tensor = execution.tensors[value]
    array = widened(tensor.unpack(tensor.region().array()))
    if value.scale:
        array = array * execution.tensors[value.scale].region().array()
    return array.transpose(0, 3, 1, 2) if value.channels_last else array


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
