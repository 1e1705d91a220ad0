"""Folding batch norms, and other scales and shifts by channel, into the weights before them."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from xpusim.memory.dtypes import Array
from xpusim.models.builder import Builder
from xpusim.models.graph import Graph, Node, Value
from xpusim.models.passes.rewriting import Rewriter, derived, is_along, merged, other_operand


def fold(graph: Graph, b: Builder) -> Graph:
    rewriter = Rewriter(graph)
    for node in rewriter.anchors("conv2d", "batch_norm"):
        if not (node.output.dtype.is_float and all(each.constant for each in node.inputs[1:])):
            continue
        if node.attrs.get("data_format", "NCHW") != "NCHW" or "activation" in node.attrs:
            continue
        chain = [node]
        while follower := _scale_or_shift(rewriter, chain[-1].output):
            chain.append(follower)
        if node.op == "batch_norm" and len(chain) > 1:
            rewriter.replace(chain, _into_batch_norm(b, chain))
        elif node.op == "conv2d" and any(each.op != "add" for each in chain[1:]):
            rewriter.replace(chain, _into_convolution(b, chain))
    return rewriter.result()


def _scale_or_shift(rewriter: Rewriter, x: Value) -> Node | None:
    node = rewriter.only_reader(x)
    if node and node.op == "batch_norm":
        by_channel = node.attrs.get("data_format", "NCHW") == "NCHW" and node.inputs[0] is x
        return node if by_channel and all(each.constant for each in node.inputs[1:]) else None
    if node and node.op in ("multiply", "add") and is_along(other_operand(node, x), x, 1):
        return node
    return None


class _Affine:
    """The scale and shift by channel that some nodes, applied to x in turn, come to."""

    def __init__(self, b: Builder, x: Value, nodes: Sequence[Node]) -> None:
        self._b, self._x, self._nodes = b, x, nodes
        self.parts = cache(self._parts)

    def _parts(self) -> tuple[Array, Array]:
        x = self._x
        scale, shift = np.ones(x.shape[1]), np.zeros(x.shape[1])
        for node in self._nodes:
            constants = node.inputs[1:] if node.op == "batch_norm" else [other_operand(node, x)]
            first, *rest = (self._b.known(c).astype(np.float64).reshape(-1) for c in constants)
            if node.op == "add":
                shift = shift + first
            elif node.op == "multiply":
                scale, shift = scale * first, shift * first
            else:
                variance, gain, bias = rest
                with np.errstate(all="ignore"):
                    factor = gain / np.sqrt(variance + node.attrs.get("epsilon", 1e-5))
                    scale, shift = scale * factor, (shift - first) * factor + bias
            x = node.output
        return scale, shift


def _into_convolution(b: Builder, chain: list[Node]) -> Node:
    conv = chain[0]
    (x, weights), bias = conv.inputs[:2], conv.arg(2)
    affine = _Affine(b, conv.output, chain[1:])
    wide = np.float64 if weights.dtype.itemsize > 4 else np.float32

    def scaled(values: Array) -> Array:
        return np.multiply(values, affine.parts()[0][:, None, None, None], dtype=wide)

    def shifted(values: Array | float = 0.0) -> Array:
        scale, shift = affine.parts()
        return np.asarray(values, np.float64) * scale + shift

    args = (
        x,
        derived(b, weights.name, weights.shape, x.dtype, scaled, weights),
        derived(
            b, f"{conv.layer}.bias", weights.shape[:1], x.dtype, shifted, *filter(None, [bias])
        ),
    )
    return merged(chain, "conv2d", args, conv.attrs)


def _into_batch_norm(b: Builder, chain: list[Node]) -> Node:
    norm = chain[0]
    x, mean, variance, gain, bias = norm.inputs
    parts = _Affine(b, norm.output, chain[1:]).parts

    def scaled(values: Array) -> Array:
        return values.astype(np.float64) * parts()[0]

    gain = derived(b, gain.name, gain.shape, gain.dtype, scaled, gain)
    bias = derived(b, bias.name, bias.shape, bias.dtype, lambda v: scaled(v) + parts()[1], bias)
    return merged(chain, "batch_norm", (x, mean, variance, gain, bias), norm.attrs)
