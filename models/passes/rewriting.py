"""What the passes share: following chains of nodes, and swapping them for others."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from xpusim.devices import InvalidArgument
from xpusim.kernels.registry import REGISTRY
from xpusim.memory.dtypes import Array, DType, Shape
from xpusim.models.builder import Builder
from xpusim.models.evaluation import evaluate
from xpusim.models.graph import Argument, Graph, Node, Value


class Rewriter:
    """A replacement takes the place of a chain's last node; the rest go if nothing reads them."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.producers = graph.producers()
        self.readers = graph.readers()
        self._taken: set[Node] = set()
        self._replacements: dict[Node, Sequence[Node]] = {}

    def anchors(self, *ops: str) -> Iterable[Node]:
        return (node for node in self.graph.nodes if node.op in ops and node not in self._taken)

    def only_reader(self, value: Value) -> Node | None:
        """The one node that reads a value, once, unless another chain has it."""
        readers = self.readers[value]
        return readers[0] if len(readers) == 1 and readers[0] not in self._taken else None

    def replace(self, chain: Sequence[Node], *nodes: Node) -> None:
        self._taken.update(chain)
        self._replacements[chain[-1]] = nodes

    def result(self) -> Graph:
        if not self._replacements:
            return self.graph
        replaced = (self._replacements.get(node, (node,)) for node in self.graph.nodes)
        return self.graph.with_nodes(node for nodes in replaced for node in nodes)


def merged(
    chain: Sequence[Node],
    op: str,
    args: Iterable[Argument],
    attrs: Mapping[str, Any],
    outputs: tuple[Value, ...] | None = None,
) -> Node:
    """One node for a chain, under the name of its first."""
    first = chain[0].layer
    names = dict.fromkeys(name for node in chain for name in (node.layer, *node.fused))
    fused = tuple(name for name in names if name != first)
    return Node(op, tuple(args), attrs, outputs or chain[-1].outputs, first, fused)


def other_operand(node: Node, value: Value) -> Value:
    return node.inputs[node.inputs[0] is value]


def is_along(constant: Value, x: Value, axis: int) -> bool:
    """Whether it is a constant that varies only along one axis of x, if at all."""
    dims = (1,) * (x.ndim - constant.ndim) + constant.shape
    along = constant.size == 1 or constant.size == dims[axis] == x.shape[axis]
    return constant.constant and constant.ndim <= x.ndim and along


def scalar(b: Builder, value: Value) -> float | None:
    """The number in a constant of one element, unless it lies in a file that is absent."""
    if not (value.constant and value.size == 1):
        return None
    try:
        return float(b.known(value).item())
    except InvalidArgument:
        return None


def derived(
    b: Builder,
    name: str,
    shape: Shape,
    dtype: DType,
    formula: Callable[..., Array],
    *sources: Value,
) -> Value:
    """A weight that is computed from others, if and when it is uploaded."""
    prober = b.prober

    def load() -> Array:
        arrays = (evaluate(prober.evaluator, source) for source in sources)
        return formula(*arrays).astype(dtype.numpy, copy=False)

    return b.weight(name, shape, dtype, load)


def as_vector(b: Builder, constant: Value, length: int) -> Value:
    if constant.shape == (length,):
        return constant
    return derived(
        b, constant.name, (length,), constant.dtype, lambda c: np.resize(c, length), constant
    )


def activation_of(node: Node) -> tuple[str, tuple[float, ...]]:
    """The name in ACTIVATIONS of what a node of one input computes, and its parameters."""
    if node.op == "gelu":
        return "gelu_tanh" if node.attrs.get("approximate") else "gelu", ()
    attributes = next(iter(REGISTRY.kernels(node.op).values())).signature.attributes
    return node.op, tuple(node.attrs.get(name, each.default) for name, each in attributes.items())
