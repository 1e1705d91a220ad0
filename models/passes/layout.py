"""Choosing NCHW or NHWC for each node, with the fewest transfers between them.

Some nodes need one layout and the rest take either. A tensor costs one transfer if its producer
and its readers do not all agree, so the best choice is a minimum cut.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from xpusim.configs import DeviceSpec, GPUSpec
from xpusim.memory.dtypes import NARROW_DTYPES
from xpusim.memory.layouts import to_channels_last
from xpusim.models.builder import Builder
from xpusim.models.graph import RESHAPE, Graph, Node, Value, map_args
from xpusim.models.passes.cuts import SINK, SOURCE, sink_side
from xpusim.models.passes.rewriting import Pinned, derived, view
from xpusim.models.passes.vendor import suits_conv2d_fusion
from xpusim.numerics.activations import ACTIVATIONS, UNARY_LOGIC
from xpusim.numerics.arithmetic import ARITHMETIC
from xpusim.numerics.arrays import Shape

TO_LAST, TO_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)
_ELEMENTWISE = {*ACTIVATIONS, *UNARY_LOGIC, *ARITHMETIC, "cast", "where"}
_REDUCTIONS = ("mean", "sum", "prod", "max", "min")
_POSITIONS = ("argmax", "argmin")
_QUANTISERS = ("quantize_linear", "dequantize_linear")
# A transfer costs this, and a little more the larger its tensor, which only breaks ties.
_LAUNCH = 2**14

Attrs = Mapping[str, Any]


def _each_axis(attrs: Attrs, *names: str) -> Attrs:
    return {name: to_channels_last(attrs[name]) for name in names}


def _one_axis(default: int) -> Callable[[Attrs], Attrs]:
    # A quantiser with one scale ignores its axis, which may then be out of range.
    return lambda attrs: {"axis": TO_FIRST[attrs.get("axis", default) % 4]}


def _moved(axes: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(TO_FIRST[axis] for axis in axes)


# The attributes that change when an operator works in NHWC.
_IN_NHWC: dict[str, Callable[[Attrs], Attrs]] = {
    **dict.fromkeys(
        ["conv2d", "pool2d", "batch_norm", "group_norm"], lambda _: {"data_format": "NHWC"}
    ),
    **dict.fromkeys(["concat", "split"], _one_axis(0)),
    **dict.fromkeys(["softmax", "log_softmax", "cumsum", "topk", *_POSITIONS], _one_axis(-1)),
    **dict.fromkeys(_QUANTISERS, _one_axis(1)),
    **dict.fromkeys(_REDUCTIONS, lambda a: {"axis": _moved(a.get("axis", ()))}),
    "slice": lambda a: {"axes": _moved(a["axes"])},
    "pad": lambda a: _each_axis(a, "before", "after"),
    "tile": lambda a: _each_axis(a, "repeat_times"),
    "resize": lambda a: _each_axis(a, *(k for k, v in a.items() if isinstance(v, tuple) and v)),
}


def assign(graph: Graph, b: Builder, *, pinned: Pinned, fused: bool, fewest: bool) -> Graph:
    """With `fused`, convolutions that are faster in NHWC use it. With `fewest`, others follow."""
    if not any(node.op in ("conv2d", "xpu_conv2d") for node in graph.nodes):
        return graph
    movable = [node for node in graph.nodes if not pinned(node.op)]
    either = list(filter(_takes_either, movable))
    last = {
        node
        for node in either
        if fused
        and node.op == "conv2d"
        and (
            suits_conv2d_fusion(node, b.recorder.spec) or _uses_tensor_cores(node, b.recorder.spec)
        )
    }
    if fewest:
        last.update(filter(_transposes, movable))
    if fewest and last:
        last |= _best_in_nhwc(graph, last, [node for node in either if node not in last])
    return _Relayout(b).run(graph, last) if last else graph


def _uses_tensor_cores(conv: Node, spec: DeviceSpec) -> bool:
    """In NCHW the library would transpose each of its operands itself."""
    assert isinstance(spec, GPUSpec)
    x, weights = conv.inputs[:2]
    operands = "tf32" if conv.attrs.get("tf32") else x.dtype.name
    return bool(getattr(spec.sm.tensor_macs_per_cycle, operands)) and weights.shape[1] > 1


def _transposes(node: Node) -> bool:
    """A model's own change of layout, which is free if the layouts around it are chosen well."""
    is_change = node.op == "transpose" and node.attrs["perm"] in (TO_LAST, TO_FIRST)
    return is_change and node.output.dtype not in NARROW_DTYPES


def _takes_either(node: Node) -> bool:
    if any(value.dtype in NARROW_DTYPES for value in (*node.inputs, *node.outputs)):
        return False
    if node.op in _ELEMENTWISE:
        return node.output.ndim == 4
    if node.op not in _IN_NHWC or node.inputs[0].ndim != 4 or node.attrs.get("block_size"):
        return False
    if node.output.ndim < 4:  # a reduction, and what it leaves must come in the same order
        named = node.attrs.get("axis", -1 if node.op in _POSITIONS else ())
        axes = {axis % 4 for axis in np.atleast_1d(named)} or {0, 1, 2, 3}
        return 1 in axes or axes >= {2, 3}
    return bool(node.attrs.get("data_format", "NCHW") == "NCHW")


def _images(node: Node) -> set[Value]:
    """The operands and results whose order follows the node's layout."""
    if _transposes(node):
        return {node.inputs[0] if node.attrs["perm"] == TO_LAST else node.output}
    values = [*node.inputs, *node.outputs]
    broadcast = node.op in _ELEMENTWISE
    return {v for v in values if v.ndim == 4 or (broadcast and v.size != 1)}


def _is_the_same_either_way(value: Value) -> bool:
    _, channels, height, width = _as_image(value)
    return channels == 1 or height * width == 1 or value.size == 0


def _as_image(value: Value) -> Shape:
    """Its shape as it broadcasts to an image."""
    return (1,) * (4 - value.ndim) + value.shape


def _best_in_nhwc(graph: Graph, last: set[Node], free: list[Node]) -> set[Node]:
    vertices = {node: index for index, node in enumerate(free, start=2)}
    sides: dict[Value, set[int]] = defaultdict(set)
    for value in (*graph.inputs, *graph.outputs.values()):
        sides[value].add(SOURCE)
    for node in graph.nodes:
        vertex = SINK if node in last else vertices.get(node, SOURCE)
        images = () if vertex == SOURCE else _images(node)
        for value in (*node.inputs, *node.outputs):
            sides[value].add(vertex if value in images else SOURCE)
    made = {*graph.inputs, *graph.producers()}
    groups = [
        (_LAUNCH + value.nbytes.bit_length(), members)
        for value, members in sides.items()
        if value in made and value.ndim <= 4 and not _is_the_same_either_way(value)
    ]
    chosen = sink_side(len(free) + 2, groups)
    return {node for node, vertex in vertices.items() if vertex in chosen}


class _Relayout:
    """Each tensor stays as it is, in NCHW, and may gain a twin in NHWC."""

    def __init__(self, b: Builder) -> None:
        self._b = b
        self._nodes: list[Node] = []
        self._twins: dict[Value, Value] = {}
        # Tensors of which only the twin has been made so far, and the layer that made it.
        self._owed: dict[Value, str] = {}
        self._made: set[Value] = set()

    def run(self, graph: Graph, last: set[Node]) -> Graph:
        for node in graph.nodes:
            images = _images(node) if node in last else set()
            for value in node.inputs:
                if value not in images:
                    self._settle(value, node.layer)
            self._nodes.append(self._in_nhwc(node, images) if images else node)
            self._made.update(node.outputs)
        for value in graph.outputs.values():
            self._settle(value, self._owed.get(value, ""))
        return graph.with_nodes(self._nodes)

    def _in_nhwc(self, node: Node, images: set[Value]) -> Node:
        args = map_args(node.args, lambda v: self._twin(v, node.layer) if v in images else v)
        for value in node.outputs:
            if value in images:
                self._twins[value], self._owed[value] = _empty_twin(value), node.layer
        outputs = tuple(self._twins.get(value, value) for value in node.outputs)
        if node.op == "transpose":
            return Node(RESHAPE, args, {"shape": outputs[0].shape}, outputs, node.layer)
        changes = _IN_NHWC[node.op](node.attrs) if node.op in _IN_NHWC else {}
        return replace(node, args=args, attrs={**node.attrs, **changes}, outputs=outputs)

    def _twin(self, value: Value, layer: str) -> Value:
        if value not in self._twins:
            if value.constant and value not in self._made:
                dims = _as_image(value)

                def move(values: Any) -> Any:
                    return np.ascontiguousarray(values.reshape(dims).transpose(TO_LAST))

                shape = to_channels_last(dims)
                self._twins[value] = derived(self._b, value.name, shape, value.dtype, move, value)
            else:
                source = self._of_rank_four(value, layer)
                self._twins[value] = _empty_twin(source)
                self._transfer(source, source, self._twins[value], layer)
        return self._twins[value]

    def _of_rank_four(self, value: Value, layer: str) -> Value:
        if value.ndim == 4:
            return value
        self._nodes.append(view(value, Value(value.name, _as_image(value), value.dtype), layer))
        return self._nodes[-1].output

    def _settle(self, value: Value, layer: str) -> None:
        if self._owed.pop(value, None) is not None:
            self._transfer(value, self._twins[value], value, layer)

    def _transfer(self, image: Value, source: Value, target: Value, layer: str) -> None:
        layouts = ("NCHW", "NHWC") if source is image else ("NHWC", "NCHW")
        attrs: Attrs = dict(zip(("src_layout", "dst_layout"), layouts, strict=True))
        op = "transfer_layout"
        if _is_the_same_either_way(image):
            op, attrs = RESHAPE, {"shape": target.shape}
        self._nodes.append(Node(op, (source,), attrs, (target,), layer))


def _empty_twin(value: Value) -> Value:
    shape, origin = to_channels_last(value.shape), value.origin or value
    return Value(value.name, shape, value.dtype, origin=origin, channels_last=True)
