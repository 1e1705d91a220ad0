"""What a 16-bit float cannot hold: masks, tiny floors, positions and sums of integers."""

import numpy as np

from xpusim.memory import DType, bfloat16, float16, float32
from xpusim.models.graph import RESHAPE, Graph, Node, Value
from xpusim.numerics.activations import ACTIVATIONS
from xpusim.numerics.arithmetic import ARITHMETIC
from xpusim.numerics.arrays import Array

LARGEST = {float32: (2 - 2**-23) * 2**127, float16: 65504.0, bfloat16: (2 - 2**-7) * 2**127}
_SMALLEST = {float32: 2.0**-149, float16: 2.0**-24, bfloat16: 2.0**-133}
_MOVES = (RESHAPE, "transpose", "slice", "expand", "tile", "concat", "cast")
_COUNTING = {*ACTIVATIONS, *ARITHMETIC, *_MOVES, "where", "cumsum", "sum"}
_MASK_POSITION = {"flash_attention": 3, "attention_scores": 2}


def mask_level(dtype: DType) -> float:
    """The size of a mask's huge number: it leaves room to add another mask and a score."""
    return LARGEST[dtype] / 4


def narrowed(values: Array, dtype: DType) -> Array:
    """A mask stays finite, or zero times it is NaN; an epsilon stays above zero."""
    largest, wide = LARGEST[dtype], values.astype(np.float32, copy=False)
    if wide.size == 1 and 0 < wide.item() < _SMALLEST[dtype]:
        return np.full_like(wide, _SMALLEST[dtype])
    if -largest <= wide.min(initial=0) and wide.max(initial=0) <= largest:
        return wide
    beyond = np.isfinite(wide) & (np.abs(wide) > largest)
    return np.where(beyond, np.copysign(np.float32(mask_level(dtype)), wide), wide)


def mask_inputs(graph: Graph) -> set[Value]:
    """The inputs that are added to the scores of an attention, and their views."""
    given = set(graph.inputs)
    moved = set(given)
    for node in graph.nodes:
        if node.op in _MOVES and not moved.isdisjoint(node.inputs):
            moved.update(node.outputs)
            given.update(node.outputs if node.op == RESHAPE and node.inputs[0] in given else ())
    scores: set[Value | None] = set()
    masks: set[Value | None] = set()
    for node in reversed(graph.nodes):
        if node.op in ("softmax", "log_softmax"):
            scores.update(node.inputs)
        elif node.op in _MASK_POSITION:
            masks.add(node.arg(_MASK_POSITION[node.op]))
        elif node.op == "add" and node.output in scores:
            scores.update(node.inputs)
            masks.update(moved.intersection(node.inputs))
        elif node.op in _MOVES:
            for each in (scores, masks):
                each.update(node.inputs if node.output in each else ())
    return given & masks


def kept_wide(graph: Graph) -> set[Node]:
    """The nodes that keep the types that the model gives them."""
    return _rescalings(graph) | _arithmetic_on_positions(graph)


def _rescalings(graph: Graph) -> set[Node]:
    """Integer sums and their scales lie outside a half's range until they meet."""
    wide: set[Value] = set()
    nodes = set()
    for node in graph.nodes:
        if node.op in ("integer_matmul", "integer_conv2d"):
            wide.update(node.outputs)
        elif node.op == "dynamic_quantize_linear":
            wide.add(node.outputs[1])
        elif not wide.isdisjoint(node.inputs) and all(v in wide or v.constant for v in node.inputs):
            on_integers = not node.output.dtype.is_float and node.op in (*_MOVES, "add")
            if on_integers or node.op in (RESHAPE, "cast", "multiply"):
                wide.update(node.outputs)
                nodes.add(node)
    return nodes


def _arithmetic_on_positions(graph: Graph) -> set[Node]:
    """From integers to an angle or back to integers. bfloat16 cannot even count to 257."""
    counted: set[Value] = set()
    for node in graph.nodes:
        is_outer_product = node.op in ("matmul", "linear") and node.inputs[0].shape[-1] == 1
        exact = (v in counted or v.constant or not v.dtype.is_float for v in node.inputs)
        if (node.op in _COUNTING or is_outer_product) and all(exact):
            counted.update(node.outputs)
    needed: set[Value] = set()
    nodes = set()
    for node in reversed(graph.nodes):
        out = node.output
        to_integers = node.op == "cast" and out.dtype.numpy.kind in "iu"
        if (node.op in ("sin", "cos") or to_integers or out in needed) and (
            out in counted or out.constant
        ):
            needed.update(value for value in node.inputs if value.dtype.is_float)
            nodes.add(node)
    return nodes
