"""Making views of transposes, slices and broadcasts, where that is faster than copying."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from math import inf

from xpusim.devices import EnforceNotMet
from xpusim.kernels.registry import REGISTRY
from xpusim.memory.strides import Strided
from xpusim.models.builder import Builder
from xpusim.models.graph import RESHAPE, Graph, Node, Value, map_args
from xpusim.models.passes.layout import TO_FIRST, TO_LAST
from xpusim.models.passes.rewriting import Pinned, Rewriter, merged, scalar
from xpusim.sim.costs.formulas import VECTOR_BYTES

_COPIES = ("transpose", "slice", "split", "expand", "gather")
# They read strides, but in vectors, as do all kernels that take only contiguous tensors.
_PRODUCTS = ("matmul", "linear", "flash_attention")
_SWAP_HEADS = (0, 2, 1, 3)
# How many views of views are followed to their readers.
_LOOKAHEAD = 8


def replace_copies(graph: Graph, b: Builder, *, pinned: Pinned) -> Graph:
    """Of the graph with its attention as it is and with its heads last, the faster in views."""
    if not any(node.op in _COPIES for node in graph.nodes):
        return graph  # its changes of layout, if any, are as the layout pass chose them
    plain, swapped = _Viewer(graph, b, pinned).run(), _with_heads_last(graph, pinned)
    if swapped is graph:
        return plain

    def seconds(each: Graph) -> float:
        return sum(b.recorder.of(node).seconds for node in each.nodes if node.op != RESHAPE)

    return min(plain, _Viewer(swapped, b, pinned).run(), key=seconds)


def _with_heads_last(graph: Graph, pinned: Pinned) -> Graph:
    """Attention whose result is transposed writes it so, from transposes of its operands."""
    rewriter = Rewriter(graph, pinned)
    for node in rewriter.anchors("flash_attention"):
        after = rewriter.only_reader(node.output)
        if after and after.op == "transpose" and after.attrs["perm"] == _SWAP_HEADS:
            swaps = [
                Node("transpose", (x,), after.attrs, (_swapped(x),), node.layer)
                for x in node.inputs[:3]
            ]
            args = (*(swap.output for swap in swaps), *node.args[3:])
            attrs = {**node.attrs, "heads_first": not node.attrs.get("heads_first", True)}
            rewriter.replace([node, after], *swaps, merged([node, after], node.op, args, attrs))
    return rewriter.result()


def _swapped(x: Value) -> Value:
    return Value(x.name, tuple(x.shape[axis] for axis in _SWAP_HEADS), x.dtype)


def _as_transpose(node: Node) -> Node:
    """A change of layout as the transpose that it is, which can read a view."""
    if node.op != "transfer_layout":
        return node
    perm = TO_LAST if node.attrs["dst_layout"] == "NHWC" else TO_FIRST
    return replace(node, op="transpose", attrs={"perm": perm})


class _Viewer:
    """One walk in running order. A view of None stands for a tensor in memory of its own."""

    def __init__(self, graph: Graph, b: Builder, pinned: Pinned) -> None:
        self._graph = graph
        self._b = b
        self._pinned = pinned
        self._readers = graph.readers()
        self._views: dict[Value, Strided] = {}
        self._strided: dict[Value, Value] = {}
        self._extras: dict[tuple[Value, Strided | None, int], float] = {}

    def run(self) -> Graph:
        nodes: list[Node] = []
        for node in self._graph.nodes:
            source = self._views.get(node.inputs[0]) if node.inputs else None
            if views := self._choose(node, source, _LOOKAHEAD)[1]:
                nodes += self._as_views(node, source.offset if source else 0, views)
            elif self._strided.keys().isdisjoint(node.inputs):
                nodes.append(node)
            else:
                args = map_args(node.args, lambda value: self._strided.get(value, value))
                nodes.append(replace(_as_transpose(node), args=args))
        return self._graph.with_nodes(nodes) if self._views else self._graph

    def _as_views(self, node: Node, origin: int, views: Sequence[Strided]) -> list[Node]:
        nodes, source = [], self._strided.get(node.inputs[0], node.inputs[0])
        for value, view in zip(node.outputs, views, strict=True):
            self._views[value] = view
            if not view.is_contiguous:
                self._strided[value] = _with_strides(value, view)
            attrs = {"shape": view.shape, "strides": view.strides, "offset": view.offset - origin}
            output = self._strided.get(value, value)
            nodes.append(Node(RESHAPE, (source,), attrs, (output,), node.layer))
        return nodes

    def _choose(
        self, node: Node, source: Strided | None, depth: int, value: Value | None = None
    ) -> tuple[float, Sequence[Strided] | None]:
        """The views that the node's results should be, if any, when `value` lies in `source`.

        With them comes the time that this adds to the node and all its readers; it may be negative.
        """
        if node.op not in (RESHAPE, "transfer_layout", *_COPIES) or self._pinned(node.op):
            return self._reading(node, value, source), None
        if value and value is not node.inputs[0]:  # a gather's index
            return self._reading(node, value, source), None

        def later(views: Sequence[Strided | None]) -> float:
            pairs = zip(node.outputs, views, strict=True)
            return sum(self._extra(output, view, depth - 1) for output, view in pairs)

        if node.op == RESHAPE:
            view = source and source.reshape(node.output.shape)
            return inf if source and not view else later([view]), view and [view]
        copying = self._reading(node, node.inputs[0], source) + later([None] * len(node.outputs))
        views = self._results(node, source or Strided.of(node.inputs[0].shape))
        if views and (viewing := later(views)) < inf:
            viewing -= self._b.recorder.of(node).seconds
            if viewing <= copying:
                return viewing, views
        return copying, None

    def _extra(self, value: Value, view: Strided | None, depth: int) -> float:
        """The time that its readers gain or lose. A model's output is never a view."""
        if not depth:
            return inf if view else 0
        if (key := (value, view, depth)) not in self._extras:
            self._extras[key] = sum(
                self._choose(reader, view, depth, value)[0] if reader else inf if view else 0
                for reader in dict.fromkeys(self._readers[value])
            )
        return self._extras[key]

    def _reading(self, node: Node, value: Value | None, view: Strided | None) -> float:
        """How much longer a node takes on a view; forever, unless it reads that in place."""
        if not (value and view):
            return 0
        if self._pinned(node.op) or self._pinned((node := _as_transpose(node)).op):
            return inf
        reads_views = any(each.strided_inputs for each in REGISTRY.kernels(node.op).values())
        if view.offset * value.dtype.itemsize % VECTOR_BYTES and (
            node.op in _PRODUCTS or not reads_views
        ):
            return inf
        if view.is_contiguous or not reads_views:
            return 0 if view.is_contiguous else inf
        strided, recorder = _with_strides(value, view), self._b.recorder
        args = map_args(node.args, lambda each: strided if each is value else each)
        try:
            before, after = recorder.of(node), recorder.of(replace(node, args=args))
        except EnforceNotMet:  # for the plan to report, with the node's name
            return inf
        return (
            after.seconds - before.seconds if len(after.launches) == len(before.launches) else inf
        )

    def _results(self, node: Node, x: Strided) -> list[Strided] | None:
        """A copying node's results as views, if strides can describe them."""
        node = _as_transpose(node)
        attrs = node.attrs
        if not all(value.size for value in node.outputs):
            return None
        if node.op == "transpose":
            return [x.permute(attrs["perm"])]
        if node.op == "expand":
            return [x.broadcast_to(node.output.shape)]
        axis = attrs.get("axis", 0)
        if node.op == "split":
            edges = accumulate(attrs["sections"], initial=0)
            return [x.narrow(axis, range(*ends)) for ends in pairwise(edges)]
        if node.op == "gather":
            index = scalar(self._b, node.inputs[1])
            if index is None or not -x.shape[axis] <= index < x.shape[axis]:
                return None
            first = int(index) % x.shape[axis]
            entry = x.narrow(axis, range(first, first + 1)).reshape(node.output.shape)
            return entry and [entry]
        steps = attrs.get("strides") or [1] * len(attrs["axes"])
        for axis, *bounds in zip(attrs["axes"], attrs["starts"], attrs["ends"], steps, strict=True):
            taken = range(x.shape[axis])[slice(*bounds)]
            if taken.step < 0 and len(taken) > 1:
                return None
            x = x.narrow(axis, taken)
        return [x]


def _with_strides(value: Value, view: Strided) -> Value:
    """Graphs share their values, so one that gains strides is made anew."""
    return replace(value, origin=value.origin or value, strides=view.strides)
