"""Quantising a float model's products, to show what that would buy and what it would spoil."""

from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from xpusim.configs import DeviceSpec
from xpusim.kernels.ops.fused import DEQUANTISE
from xpusim.memory import DType, bfloat16, float8_e4m3fn, float16, float32, int4, int8
from xpusim.models.builder import Builder
from xpusim.models.graph import Graph, Node, Value
from xpusim.models.passes.rewriting import Pinned, derived
from xpusim.numerics.arrays import Array, resized
from xpusim.numerics.integers import quantise_symmetric


class Scheme(NamedTuple):
    """Weights have a scale for each output channel, or for each `block` of a linear layer's."""

    weights: DType
    activations: DType | None = None
    block: int = 0


SCHEMES = {
    "int8": Scheme(int8, int8),
    "fp8": Scheme(float8_e4m3fn, float8_e4m3fn),
    "w8a16": Scheme(int8),
    "w4a16": Scheme(int4, block=128),
}


def float_type(graph: Graph, spec: DeviceSpec) -> DType:
    """That of everything that is not quantised. A CPU gains nothing from computing in halves."""
    if spec.kind == "cpu":
        return float32
    return bfloat16 if any(n.output.dtype is bfloat16 for n in graph.nodes) else float16


def describe(name: str, floats: DType) -> str:
    weights, activations, block = SCHEMES[name]
    scales = f"each {block} of a row" if block else "each output channel"
    inputs = (
        f" Their inputs are {activations} too, with one scale each, which is taken from this run's "
        "own data and costed as if calibration had fixed it."
    )
    return (
        f"The weights of linear layers and convolutions are {weights}, with a scale for {scales}."
        f"{inputs * bool(activations)} Everything else is {floats}, as are embedding tables, "
        "recurrent layers and transposed convolutions."
    )


def quantise(graph: Graph, b: Builder, *, name: str, pinned: Pinned) -> Graph:
    scheme = SCHEMES[name]
    nodes: list[Node] = []
    narrow: dict[Value, Value] = {}
    # A tied table stays as floats for its look-up, so levels would be a second copy.
    tables = {node.inputs[0] for node in graph.nodes if node.op == "gather"}

    def widened(like: Value, levels: Value, scale: Value, **attrs: object) -> Value:
        out, attrs = Value(like.name, like.shape, like.dtype), attrs | {"dtype": like.dtype.name}
        nodes.append(Node(DEQUANTISE, (levels, scale), attrs, (out,), b.layer))
        return out

    @cache
    def weight(floats: Value, summed: int | None) -> Value:
        if summed is None:
            return widened(floats, *_by_filter(b, floats, scheme.weights), axis=0)
        block = scheme.block or floats.shape[summed]
        parts = _in_blocks(b, floats, scheme.weights, summed, block)
        return widened(floats, *parts, axis=summed, block_size=block)

    def activation(x: Value, dtype: DType) -> Value:
        if x not in narrow:
            scale = Value(f"{x.name}.scale", (), float32)
            levels = Value(x.name, x.shape, dtype, origin=x.origin or x, scale=scale)
            attrs = {"dtype": dtype.name, "per": "tensor"}
            nodes.append(Node("quantise_symmetric", (x,), attrs, (levels, scale), b.layer))
            narrow[x] = widened(x, levels, scale)
        return narrow[x]

    for node in graph.nodes:
        b.layer = node.layer
        if _takes(node) and not pinned(node.op) and node.inputs[1] not in tables:
            x, floats = node.inputs[:2]
            summed = (
                None if node.op == "conv2d" else -1 if node.attrs.get("transpose_weight") else -2
            )
            x = activation(x, scheme.activations) if scheme.activations else x
            # A residual that is stored as levels anyway is read as those.
            rest = [narrow.get(e, e) if isinstance(e, Value) else e for e in node.args[2:]]
            node = replace(node, args=(x, weight(floats, summed), *rest))
        nodes.append(node)
    return graph.with_nodes(nodes)


def _takes(node: Node) -> bool:
    if node.op not in ("linear", "grouped_matmul", "conv2d") or not node.output.size:
        return False
    x, weight = node.inputs[:2]
    return weight.constant and weight.size > 0 and x.dtype in (float32, float16, bfloat16)


def _in_blocks(b: Builder, floats: Value, dtype: DType, axis: int, block: int) -> list[Value]:
    """A weight's levels, and a scale for each block along the axis that its product sums over."""
    length = floats.shape[axis]

    def part(values: Array, which: int) -> Array:
        rows = np.swapaxes(values, axis, -1)
        found = quantise_symmetric(rows.reshape(-1, length), dtype.numpy, block)[which]
        return np.swapaxes(found.reshape(*rows.shape[:-1], -1), axis, -1)

    shape = resized(floats.shape, axis % floats.ndim, -(-length // block))
    scales = floats.dtype if block < length else float32
    return [
        derived(b, floats.name, floats.shape, dtype, lambda x: part(x, 0), floats),
        derived(b, f"{floats.name}.scale", shape, scales, lambda x: part(x, 1), floats),
    ]


def _by_filter(b: Builder, floats: Value, dtype: DType) -> list[Value]:
    rows = b.reshape(floats, (floats.shape[0], -1))
    levels, scales = _in_blocks(b, rows, dtype, -1, rows.shape[1])
    return [b.reshape(levels, floats.shape), b.reshape(scales, [-1])]
