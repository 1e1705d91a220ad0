"""Holding a weight once, though the model reads it in several shapes or also transposed."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from xpusim.models.builder import Builder
from xpusim.models.graph import RESHAPE, Graph, Node, Value
from xpusim.models.passes.arrangements import (
    Order,
    last_two_swapped,
    order_after,
    row_major,
    transposed,
)
from xpusim.models.passes.duplicates import Duplicate, find_duplicates
from xpusim.models.passes.rewriting import Pinned

# The attribute that makes a product read the operand at a position transposed.
TRANSPOSING = {
    ("linear", 1): "transpose_weight",
    ("grouped_matmul", 1): "transpose_weight",
    ("matmul", 0): "transpose_x",
    ("matmul", 1): "transpose_y",
}
_MATRIX_READERS = {"gather", "integer_matmul", *(op for op, _ in TRANSPOSING)}


class _Lineage(NamedTuple):
    """A constant, and the reshapes, transposes and casts that make a weight of it."""

    root: Value
    steps: list[Node]


class _Use(NamedTuple):
    """An operand, the order in which it is read, and the other that its reader could take."""

    node: Node
    position: int
    weight: Value
    order: Order
    swapped: Order | None


def share(graph: Graph, b: Builder, *, pinned: Pinned) -> Graph:
    lineages = {weight: _lineage(weight) for weight in graph.weights() if weight.size > 1}
    operands = [
        (node, position, arg)
        for node in graph.nodes
        for position, arg in enumerate(node.args)
        if isinstance(arg, Value) and arg in lineages and not pinned(node.op)
    ]
    matrices = [(n, p, lineages[w].root) for n, p, w in operands if n.op in _MATRIX_READERS]
    roots = dict.fromkeys(root for *_, root in matrices)
    tables = {root for node, position, root in matrices if (node.op, position) == ("gather", 0)}
    duplicates = find_duplicates(b, roots, tables)
    families: dict[Hashable, list[_Use]] = defaultdict(list)
    for node, position, weight in operands:
        root, steps = lineages[weight]
        if root in roots and (use := _use(node, position, weight, lineages[weight], duplicates)):
            casts = tuple(step.output.dtype for step in steps if step.op == "cast")
            families[duplicates[root].original if root in duplicates else root, casts].append(use)
    changes: dict[Node, list[tuple[_Use, _Use]]] = defaultdict(list)
    for use, held in (pair for uses in families.values() for pair in _fewest_copies(uses)):
        if use.weight is not held.weight:
            changes[use.node].append((use, held))
    if not changes:
        return graph
    for node in graph.nodes:
        b.nodes.append(_reading(b, node, changes[node]) if node in changes else node)
    return graph.with_nodes(b.nodes)


def _lineage(weight: Value) -> _Lineage:
    steps = []
    while isinstance(node := weight.source, Node) and node.op in (RESHAPE, "transpose", "cast"):
        steps.append(node)
        weight = node.inputs[0]
    return _Lineage(weight, steps[::-1])


def _use(
    node: Node,
    position: int,
    weight: Value,
    lineage: _Lineage,
    duplicates: Mapping[Value, Duplicate],
) -> _Use | None:
    root, steps = lineage
    stored = duplicates[root].order if root in duplicates else row_major(root.size)
    if (order := order_after(steps, stored)) is None:
        return None
    swapped = None
    if weight.ndim > 1 and (node.op, position) in TRANSPOSING:
        swapped = transposed(order, weight.shape, last_two_swapped(weight.ndim))
    return _Use(node, position, weight, order, swapped)


def _fewest_copies(uses: list[_Use]) -> Iterator[tuple[_Use, _Use]]:
    """Each use, with the one whose weight it reads. Those that have no choice are served first."""
    served = Counter(order for use in uses for order in (use.order, use.swapped))
    held: dict[Order | None, _Use] = {}
    for use in sorted(uses, key=lambda use: (use.swapped is not None, -served[use.order])):
        yield use, held.get(use.order) or held.get(use.swapped) or held.setdefault(use.order, use)


def _reading(b: Builder, node: Node, changes: list[tuple[_Use, _Use]]) -> Node:
    args, attrs, b.layer = list(node.args), dict(node.attrs), node.layer
    for use, held in changes:
        shape = use.weight.shape
        if use.order != held.order:
            name, shape = TRANSPOSING[node.op, use.position], (*shape[:-2], *shape[:-3:-1])
            attrs[name] = not attrs.get(name, False)
        args[use.position] = b.reshape(held.weight, shape)
    return replace(node, args=tuple(args), attrs=attrs)
