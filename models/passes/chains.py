"""Joining what quantises and dequantises to the launches beside it, so that only levels are stored.

A chain has at most one node that is not pointwise, its core. It grows backwards from its last node.
"""

from itertools import count
from math import inf

from xpusim.kernels.ops.fused import DEQUANTISE, PRODUCTS, Chain, Slots, Step
from xpusim.models.builder import Builder
from xpusim.models.graph import RESHAPE, Argument, Graph, Node, Value
from xpusim.models.passes.rewriting import Pinned, merged
from xpusim.numerics.activations import ACTIVATIONS
from xpusim.numerics.arithmetic import ARITHMETIC

_NARROWING = ("quantize_linear", "quantise_symmetric")
_QUANTISED = (*_NARROWING, DEQUANTISE, "integer_matmul", "integer_conv2d")
_POINTWISE = {*ACTIVATIONS, *ARITHMETIC, *_NARROWING, DEQUANTISE, RESHAPE, "cast", "batch_norm"}
_PASSES = ("layer_norm", "rms_norm", "softmax", "log_softmax", "pool2d", "mean", "sum", "resize")
_CORES = {*PRODUCTS, *_PASSES, "transpose", "concat"}
_MOST_NODES = 48


def fuse(graph: Graph, b: Builder, *, pinned: Pinned) -> Graph:
    if not any(node.op in _QUANTISED for node in graph.nodes) or pinned("fused_product"):
        return graph
    return _Chainer(graph, b, pinned).run()


class _Chainer:
    def __init__(self, graph: Graph, b: Builder, pinned: Pinned) -> None:
        self._graph, self._recorder, self._pinned = graph, b.recorder, pinned
        self._producers, self._readers = graph.producers(), graph.readers()
        self._places = {node: place for place, node in enumerate(graph.nodes)}

    def run(self) -> Graph:
        needed, nodes = set(self._graph.outputs.values()), list[Node]()
        for node in reversed(self._graph.nodes):
            if not needed.isdisjoint(node.outputs):
                members = self._chain_to(node)
                launches = [each for each in members if each.op != RESHAPE]
                if len(launches) > 1 and any(each.op in _QUANTISED for each in launches):
                    node = _as_one(sorted(members, key=self._places.__getitem__))
                needed.update(node.inputs)
                nodes.append(node)
        return self._graph.with_nodes(nodes[::-1])

    def _chain_to(self, last: Node) -> list[Node]:
        if not (self._is_pointwise(last) or self._is_core(last)) or not last.output.size:
            return [last]
        members, core = self._norm_to(last), None
        if not members:
            members, core = self._grown(last)
        own = [each for each in members if each.op in _QUANTISED and not self._widens_weight(each)]
        factors = [self._producers.get(core.inputs[0])] if core else []
        if not own and not any(each and each.op == DEQUANTISE for each in factors):
            members = [last]  # narrow weights alone change nothing of what a library fuses
        # Levels are widened as they are loaded, by every launch that reads them.
        for reader in list(members):
            for at, value in enumerate(reader.inputs):
                maker = self._producers.get(value)
                if maker and maker.op == DEQUANTISE and self._is_pointwise(maker):
                    is_factor = reader.op in PRODUCTS and at < 2
                    members += [maker, *(self._views_behind(maker) if is_factor else [])]
        return list(dict.fromkeys(members))

    def _grown(self, last: Node) -> tuple[list[Node], Node | None]:
        """The pointwise nodes that only lead to the last, and the core before them."""
        members, core = [last], None if self._is_pointwise(last) else last
        for _ in range(_MOST_NODES):
            ready = self._ready([each for each in members if each is not core], members)
            joiner = next(filter(self._is_pointwise, ready), None)
            if not (joiner or core):
                cores = (e for e in ready if self._is_core(e) and e.output.size == last.output.size)
                joiner = core = next(cores, None)
            if joiner is None:
                break
            members.append(joiner)
        return members, core

    def _norm_to(self, last: Node) -> list[Node]:
        """A norm that is spelt out: a kernel holds a row while it reduces it and scales it."""

        def reduces_rows(node: Node) -> bool:
            if node.op not in ("mean", "sum") or not self._runs_here(node):
                return False
            shape = node.inputs[0].shape
            return shape == last.output.shape and node.output.shape == (*shape[:-1], 1)

        members = [last] if self._is_pointwise(last) else []
        while members and len(members) < _MOST_NODES:
            ready = self._ready(members, members)
            if not (
                joiner := next((e for e in ready if self._is_pointwise(e) or reduces_rows(e)), None)
            ):
                break
            members.append(joiner)
        # What comes before the first reduction is left to the launch that makes the rows.
        first = min((self._places[e] for e in members if reduces_rows(e)), default=inf)
        return [each for each in members if self._places[each] >= first]

    def _ready(self, readers: list[Node], members: list[Node]) -> list[Node]:
        """The makers of these nodes' inputs, whose results nothing outside the chain reads."""
        makers = (self._producers.get(value) for each in readers for value in each.inputs)
        return [
            maker
            for maker in makers
            if maker
            and maker not in members
            and all(each in members for value in maker.outputs for each in self._readers[value])
        ]

    def _widens_weight(self, node: Node) -> bool:
        is_factor = all(each and each.op in PRODUCTS for each in self._readers[node.output])
        return node.op == DEQUANTISE and node.inputs[0].constant and is_factor

    def _views_behind(self, widening: Node) -> list[Node]:
        """The moves that a product does by following strides, as its rows stay contiguous."""
        views, value, turns = list[Node](), widening.inputs[0], 0
        while (node := self._producers.get(value)) and len(self._readers[value]) == 1:
            if node.op == "transpose" and value.ndim - 1 in node.attrs["perm"][-2:]:
                turns += 1
            elif node.op != RESHAPE or not (turns or node.inputs[0].shape == value.shape):
                break
            if turns > 1 or self._pinned(node.op):
                break
            views.append(node)
            value = node.inputs[0]
        return views

    def _is_pointwise(self, node: Node) -> bool:
        is_calibrated = node.op != "quantise_symmetric" or node.attrs["per"] == "tensor"
        return node.op in _POINTWISE and is_calibrated and self._runs_here(node)

    def _is_core(self, node: Node) -> bool:
        if node.op in PRODUCTS and node.op not in _QUANTISED:
            maker = self._producers.get(node.inputs[1])
            if not (maker and maker.op == DEQUANTISE):
                return False  # a float product, for the vendor's library
        return node.op in _CORES and self._runs_here(node) and all(x.size for x in node.inputs)

    def _runs_here(self, node: Node) -> bool:
        if self._pinned(node.op):
            return False
        launches = self._recorder.of(node).launches
        is_single = len(launches) <= 1 or node.op in PRODUCTS
        return is_single and not any(each.device for each in launches)


def _as_one(members: list[Node]) -> Node:
    made = {value for node in members for value in node.outputs}
    inputs = list(dict.fromkeys(x for node in members for x in node.inputs if x not in made))
    slots = dict(zip([*inputs, *(x for node in members for x in node.outputs)], count()))

    def numbered(arg: Argument) -> Slots:
        if isinstance(arg, Value):
            return slots[arg]
        return None if arg is None else tuple(slots[x] for x in arg)

    steps = (Step(e.op, tuple(map(numbered, e.args)), tuple(e.attrs.items())) for e in members)
    op = "fused_product" if any(node.op in PRODUCTS for node in members) else "fused_pass"
    named = sorted(members, key=lambda e: (e.op not in _CORES, e.op in (*_QUANTISED, RESHAPE)))
    return merged(named, op, [tuple(inputs)], {"chain": Chain(tuple(steps))}, members[-1].outputs)
