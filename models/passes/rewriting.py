"""What the passes share: following chains of nodes, and swapping them for others."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from xpusim.devices import InvalidArgument
from xpusim.kernels.registry import REGISTRY
from xpusim.memory.dtypes import DType
from xpusim.models.builder import Builder
from xpusim.models.evaluation import evaluate
from xpusim.models.graph import RESHAPE, Argument, Graph, Node, Value
from xpusim.numerics.arrays import Array, Shape

Pinned: TypeAlias = Callable[[str], bool]


class Rewriter:
    """A replacement takes the place of a chain's last node; the rest go if nothing reads them.

    It offers no node whose operator is `pinned`.
    """

    def __init__(self, graph: Graph, pinned: Pinned) -> None:
        self.graph = graph
        self._pinned = pinned
        self._taken: set[Node] = set()
        self._replacements: dict[Node, Sequence[Node]] = {}

    @cached_property
    def readers(self) -> Mapping[Value, list[Node | None]]:
        return self.graph.readers()

    @cached_property
    def _producers(self) -> dict[Value, Node]:
        return self.graph.producers()

    def anchors(self, *ops: str) -> Iterable[Node]:
        return (node for node in self.graph.nodes if node.op in ops and self._is_free(node))

    def is_pinned(self, op: str) -> bool:
        return self._pinned(op)

    def producer(self, value: Value) -> Node | None:
        node = self._producers.get(value)
        return node if node and not self._pinned(node.op) else None

    def only_reader(self, value: Value) -> Node | None:
        """The one node that reads a value, once, unless another chain has it."""
        readers = self.readers[value]
        node = readers[0] if len(readers) == 1 else None
        return node if node and self._is_free(node) else None

    def replace(self, chain: Sequence[Node], *nodes: Node) -> None:
        self._taken.update(chain)
        self._replacements[chain[-1]] = nodes

    def absorb(
        self,
        chain: Sequence[Node],
        args: Iterable[Argument],
        attrs: Mapping[str, Any],
        *before: Node,
    ) -> None:
        """The first node does the whole chain's work, and a view stands for any reshapes in it."""
        first, out = chain[0], chain[-1].output
        if out.shape == first.output.shape:
            self.replace(chain, *before, merged(chain, first.op, args, attrs))
        else:
            own = Value(out.name, first.output.shape, out.dtype)
            fused = merged(chain, first.op, args, attrs, (own,))
            self.replace(chain, *before, fused, view(own, out, first.layer))

    def _is_free(self, node: Node) -> bool:
        return node not in self._taken and not self._pinned(node.op)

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


def view(source: Value, target: Value, layer: str) -> Node:
    return Node(RESHAPE, (source,), {"shape": target.shape}, (target,), layer)


def other_operand(node: Node, value: Value) -> Value:
    return node.inputs[node.inputs[0] is value]


def is_along(constant: Value, x: Value, axis: int) -> bool:
    """Whether it is a constant that varies only along one axis of x, if at all."""
    if not constant.constant or constant.ndim > x.ndim:
        return False
    dims = (1,) * (x.ndim - constant.ndim) + constant.shape
    return constant.size == 1 or constant.size == dims[axis] == x.shape[axis]


def scalar(b: Builder, value: Value) -> float | None:
    """The number in a constant of one element, unless its file is absent or its source is huge."""
    if not (value.size == 1 and b.is_fixed(value)):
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
    recorder = b.recorder

    def load() -> Array:
        arrays = (evaluate(recorder.evaluator, source) for source in sources)
        with np.errstate(all="ignore"):  # as on a device, an overflow is only an infinity
            return formula(*arrays).astype(dtype.numpy, copy=False)

    return b.weight(name, shape, dtype, load)


def as_vector(b: Builder, constant: Value, length: int) -> Value:
    if constant.shape == (length,):
        return constant
    return derived(
        b, constant.name, (length,), constant.dtype, lambda c: np.resize(c, length), constant
    )


def is_built_in(op: str) -> bool:
    """False if a user has given its name to a different operator."""
    return any(kernel.built_in for kernel in REGISTRY.kernels(op).values())


def activation_of(node: Node) -> tuple[str, tuple[float, ...]]:
    """The name in ACTIVATIONS of what a node of one input computes, and its parameters."""
    if node.op == "gelu":
        return "gelu_tanh" if node.attrs.get("approximate") else "gelu", ()
    kernel = next(each for each in REGISTRY.kernels(node.op).values() if each.built_in)
    attributes = kernel.signature.attributes
    return node.op, tuple(node.attrs.get(name, each.default) for name, each in attributes.items())
