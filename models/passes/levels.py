"""Keeping quantised tensors narrow for as long as they can be: weights, and what is only moved.

A tensor's levels are the narrow numbers that `dequantize_linear` turns into floats.
"""

from dataclasses import replace
from functools import cache

from xpusim.kernels.ops.fused import DEQUANTISE, PRODUCTS
from xpusim.kernels.ops.general import MOVABLE
from xpusim.memory import float32
from xpusim.models.builder import Builder
from xpusim.models.graph import RESHAPE, Graph, Node, Value
from xpusim.models.passes.narrow_weights import as_widening, note_if_widened
from xpusim.models.passes.rewriting import Pinned, derived, scalar
from xpusim.models.passes.tied_weights import TRANSPOSING

QUANTISE = "quantize_linear"
# Each element of their results is one of their first operand's.
_MOVES = (RESHAPE, "transpose", "slice", "gather")


def keep_narrow(graph: Graph, b: Builder, *, pinned: Pinned) -> Graph:
    if pinned(DEQUANTISE) or pinned(QUANTISE):
        return graph
    narrow = _Narrower(graph, b, pinned).run()
    note_if_widened(b, narrow.weights())
    return narrow


class _Narrower:
    """Each `dequantize_linear` is put off until a reader needs floats."""

    def __init__(self, graph: Graph, b: Builder, pinned: Pinned) -> None:
        self._graph, self._b, self._pinned = graph, b, pinned
        self._nodes: list[Node] = []
        self._makers: dict[Value, Node] = {}
        self._weight = cache(self._new_weight)

    def run(self) -> Graph:
        for node in self._graph.nodes:
            self._b.layer = node.layer
            if self._pinned(node.op):
                self._add(node)
            elif node.op in (*PRODUCTS, "gather"):
                self._rewrite(self._with_narrow_weights(node))
            else:
                self._rewrite(node)
        return self._graph.with_nodes(self._nodes)

    def _rewrite(self, node: Node) -> None:
        b, widening = self._b, self._makers.get(node.inputs[0]) if node.inputs else None
        if widening is None:
            self._add(node)
        elif node.op == QUANTISE and self._undoes(node, widening):
            self._add(
                Node(
                    RESHAPE,
                    widening.args[:1],
                    {"shape": node.output.shape},
                    node.outputs,
                    node.layer,
                )
            )
        elif node.op in _MOVES and (later := self._after(node, widening)):
            self._nodes += b.nodes
            b.nodes.clear()
            self._add(later)
        else:
            self._add(node)

    def _add(self, node: Node) -> None:
        self._nodes.append(node)
        if node.op == DEQUANTISE:
            self._makers[node.output] = node

    def _undoes(self, narrowing: Node, widening: Node) -> bool:
        def is_same(first: Value | None, second: Value | None) -> bool:
            numbers = [0 if each is None else scalar(self._b, each) for each in (first, second)]
            is_one = first is second and (first is None or first.size == 1)
            return is_one or (numbers[0] == numbers[1] and numbers[0] is not None)

        return (
            narrowing.output.dtype is widening.inputs[0].dtype
            and not widening.attrs.get("table")
            and all(is_same(narrowing.arg(at), widening.arg(at)) for at in (1, 2))
        )

    def _after(self, move: Node, widening: Node) -> Node | None:
        """The widening of the moved levels, if they can be moved."""
        (levels, *scales), attrs = widening.inputs, dict(widening.attrs)
        takes_rows = move.op == "gather" and levels.ndim == 2 and move.attrs.get("axis", 0) % 2 == 0
        has_whole_rows = takes_rows and levels.shape[1] % levels.dtype.per_byte == 0
        can_move = levels.dtype in MOVABLE or move.op == RESHAPE or has_whole_rows
        if move.op == "gather" and levels.constant and levels.ndim > 2:
            return None  # experts, which a product will read where they lie
        if not (can_move and move.output.size and (takes_rows or scales[0].size == 1)):
            return None

        def moved(x: Value) -> Value:
            return self._b.op(move.op, x, *move.args[1:], **move.attrs)

        if scales[0].size > 1:
            is_by_column, block = attrs.get("axis", 1) % 2, attrs.get("block_size")
            if block or not is_by_column:  # every row brings its own scales
                is_usable = bool(block) == is_by_column and scales[0].shape[0] == levels.shape[0]
                if not (is_usable and all(each.constant for each in scales)):
                    return None
                scales = [moved(self._as_rows(each)) for each in scales]
                attrs["block_size"] = block or levels.shape[1]
            attrs["axis"] = -1
        return Node(DEQUANTISE, (moved(levels), *scales), attrs, move.outputs, move.layer)

    def _as_rows(self, scales: Value) -> Value:
        """As a matrix, in a type that leaves no row in the middle of a byte."""
        shape = scales.shape[0], scales.size // scales.shape[0]
        dtype = scales.dtype if scales.dtype in MOVABLE else float32
        return derived(self._b, scales.name, shape, dtype, lambda x: x.reshape(shape), scales)

    def _with_narrow_weights(self, node: Node) -> Node:
        args, attrs = list(node.args), dict(node.attrs)
        for position, weight in enumerate(args[:2]):
            if not (isinstance(weight, Value) and weight.constant):
                continue
            # Read transposed, a table that is also looked up needs no second copy.
            source, flag = weight.source, TRANSPOSING.get((node.op, position))
            is_swap = isinstance(source, Node) and source.op == "transpose" and weight.ndim == 2
            if flag and is_swap and isinstance(source, Node) and self._weight(source.inputs[0]):
                weight, attrs[flag] = source.inputs[0], not attrs.get(flag)
            args[position] = self._weight(weight) or weight
        return node if args == list(node.args) else replace(node, args=tuple(args), attrs=attrs)

    def _new_weight(self, weight: Value) -> Value | None:
        """A weight that is stored narrow, as the result of a node that widens it at run time."""
        if not (widening := as_widening(self._b, weight)):
            return None
        made = Value(weight.name, weight.shape, weight.dtype)
        made.source = node = widening.node(made, self._b.layer)
        self._add(node)
        return made
