"""Folding batch norms, and other scales and shifts by channel, into the weights before them."""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import pairwise
from math import prod

import numpy as np

from xpusim.memory.dtypes import DType, float32
from xpusim.models.builder import Builder
from xpusim.models.evaluation import evaluate
from xpusim.models.graph import RESHAPE, Node, Value
from xpusim.models.passes.rewriting import Rewriter, derived, is_along, other_operand
from xpusim.numerics.arrays import Array


def fold(rewriter: Rewriter, b: Builder) -> None:
    for node in rewriter.anchors("conv2d", "conv2d_transpose", "linear", "batch_norm"):
        if not _has_constant_channels(node) or "activation" in node.attrs:
            continue
        if node.op == "linear" and node.output.ndim != 2:
            continue
        chain = [node]
        while follower := _scale_or_shift(rewriter, chain[-1].output):
            chain.append(follower)
        while chain[-1].op == RESHAPE:
            chain.pop()
        # A shift alone is left for the epilogue, where it costs no copy of the weights.
        followers = {each.op for each in chain[1:]} - {RESHAPE}
        if node.op == "batch_norm" and followers:
            _into_batch_norm(rewriter, b, chain)
        elif "batch_norm" in followers or (node.op != "linear" and followers - {"add"}):
            _into_product(rewriter, b, chain)


def _has_constant_channels(node: Node) -> bool:
    """Whether its channels are axis 1, and all but its first operand are known."""
    by_channel = node.attrs.get("data_format", "NCHW") == "NCHW" and node.output.dtype.is_float
    no_residual = node.op == "batch_norm" or node.arg(3) is None
    return bool(by_channel) and no_residual and all(each.constant for each in node.inputs[1:])


def _scale_or_shift(rewriter: Rewriter, x: Value) -> Node | None:
    """The next node, if it is one or if it only reshapes each channel."""
    node = rewriter.only_reader(x)
    if node is None:
        return None
    if node.op == RESHAPE:
        fits = node.output.shape[:2] == x.shape[:2]
    elif node.op == "batch_norm":
        fits = node.inputs[0] is x and _has_constant_channels(node)
    else:
        fits = node.op in ("multiply", "add") and is_along(other_operand(node, x), x, 1)
    return node if fits else None


class _Affine:
    """The scale and shift by channel that the rest of a chain applies after its first node."""

    def __init__(self, b: Builder, chain: Sequence[Node]) -> None:
        self._b, self._chain = b, chain

    @cached_property
    def parts(self) -> tuple[Array, Array]:
        channels = self._chain[0].output.shape[1]
        scale, shift = np.ones(channels), np.zeros(channels)
        for previous, node in pairwise(self._chain):
            if node.op == "add":
                shift = shift + self._values(other_operand(node, previous.output))
            elif node.op == "multiply":
                factor = self._values(other_operand(node, previous.output))
                scale, shift = scale * factor, shift * factor
            elif node.op == "batch_norm":
                mean, variance = map(self._values, node.inputs[1:3])
                gain, bias = self._values(node.arg(3), 1), self._values(node.arg(4), 0)
                factor = gain / np.sqrt(variance + node.attrs.get("epsilon", 1e-5))
                scale, shift = scale * factor, (shift - mean) * factor + bias
        return scale, shift

    def scaled(self, gain: Value | None, dtype: DType) -> Value:
        return self._vector("scale", dtype, lambda: self._values(gain, 1) * self.parts[0])

    def shifted(self, bias: Value | None, dtype: DType) -> Value:
        return self._vector(
            "bias", dtype, lambda: self._values(bias) * self.parts[0] + self.parts[1]
        )

    def _vector(self, name: str, dtype: DType, load: Callable[[], Array]) -> Value:
        first = self._chain[0]
        return derived(self._b, f"{first.layer}.{name}", first.output.shape[1:2], dtype, load)

    def _values(self, constant: Value | None, absent: float = 0) -> Array:
        values = np.array(absent) if constant is None else _values_of(self._b, constant)
        return values.astype(np.float64).reshape(-1)


def _values_of(b: Builder, constant: Value) -> Array:
    """A tensor with one number throughout comes as a view, so it is never stored."""
    if isinstance(node := constant.source, Node) and node.op == "full":
        element = np.array(node.attrs.get("value", 0)).astype(constant.dtype.numpy)
        return np.broadcast_to(element, constant.shape)
    return evaluate(b.recorder.evaluator, constant)


def _into_product(rewriter: Rewriter, b: Builder, chain: list[Node]) -> None:
    product, affine = chain[0], _Affine(b, chain)
    x, weights = product.inputs[:2]
    channels, wide = product.output.shape[1], np.result_type(np.float32, weights.dtype.numpy)
    # The weights as [groups, inputs, output channels of a group, the rest].
    if product.op == "conv2d_transpose":
        groups = product.attrs.get("groups", 1)
        dims = (groups, weights.shape[0] // groups, channels // groups, prod(weights.shape[2:]))
    elif product.op == "linear" and not product.attrs.get("transpose_weight"):
        dims = (1, weights.shape[0], channels, 1)
    else:
        dims = (1, 1, channels, prod(weights.shape[1:]))

    def scaled() -> Array:
        scale = affine.parts[0].reshape(dims[0], 1, dims[2], 1).astype(wide)
        out = np.empty(dims, wide)
        np.multiply(_values_of(b, weights).reshape(dims), scale, out=out, dtype=wide)
        return out.reshape(weights.shape)

    folded = derived(b, weights.name, weights.shape, weights.dtype, scaled)
    bias = affine.shifted(product.arg(2), x.dtype)
    rewriter.absorb(chain, (x, folded, bias), product.attrs)


def _into_batch_norm(rewriter: Rewriter, b: Builder, chain: list[Node]) -> None:
    norm, affine = chain[0], _Affine(b, chain)
    x, mean, variance = norm.inputs[:3]
    dtype = x.dtype if x.dtype.itemsize > 4 else float32
    gain, bias = affine.scaled(norm.arg(3), dtype), affine.shifted(norm.arg(4), dtype)
    rewriter.absorb(chain, (x, mean, variance, gain, bias), norm.attrs)
