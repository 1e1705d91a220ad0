"""Moving a bias, a residual and an activation into the product that they follow."""

from typing import Any

import numpy as np

from xpusim.models.builder import Builder
from xpusim.models.graph import RESHAPE, Node, Value
from xpusim.models.passes.rewriting import (
    Rewriter,
    activation_of,
    as_vector,
    derived,
    is_along,
    other_operand,
    view,
)

# What libraries offer in an epilogue.
_ACTIVATIONS = frozenset(
    ["relu", "relu6", "leaky_relu", "sigmoid", "tanh", "silu", "gelu", "hardswish", "hardsigmoid"]
)


def fuse_convolutions(rewriter: Rewriter, b: Builder) -> None:
    for product in filter(_is_plain, rewriter.anchors("conv2d", "conv2d_transpose")):
        _extend(rewriter, b, product, axis=1)


def fuse_products(rewriter: Rewriter, b: Builder) -> None:
    for product in filter(_is_plain, rewriter.anchors("linear")):
        _extend(rewriter, b, product, axis=-1)


def _is_plain(product: Node) -> bool:
    bare = "activation" not in product.attrs and product.arg(3) is None
    channels_first = product.attrs.get("data_format", "NCHW") == "NCHW"
    return bool(product.output.dtype.is_float and bare and channels_first)


def _extend(rewriter: Rewriter, b: Builder, product: Node, axis: int) -> None:
    """The channels of the product's result lie along `axis`."""
    chain, sums = [product], product.output
    bias, residual = product.arg(2), None
    attrs: dict[str, Any] = dict(product.attrs)
    ends = slice(-1, None) if axis < 0 else slice(axis + 1)  # what a reshape must leave alone
    while (node := rewriter.only_reader(x := chain[-1].output)) and "activation" not in attrs:
        if node.op in _ACTIVATIONS:
            attrs["activation"], attrs["activation_params"] = activation_of(node)
        elif node.op == "add" and node.output.shape == x.shape:
            addend = other_operand(node, x)
            same_channels = x.shape[ends] == sums.shape[ends]
            if same_channels and is_along(addend, x, axis) and (bias is None or bias.constant):
                bias = _sum_of(b, bias, as_vector(b, addend, sums.shape[axis]))
            elif product.op == "conv2d" and not residual and addend.shape == x.shape:
                residual = addend
            else:
                break
        elif node.op != RESHAPE:
            break
        chain.append(node)
    while chain[-1].op == RESHAPE:
        chain.pop()
    views = []
    if residual and residual.shape != sums.shape:
        views.append(view(residual, Value(residual.name, sums.shape, sums.dtype), product.layer))
        residual = views[0].output
    if len(chain) > 1:
        rewriter.absorb(
            chain, [*product.inputs[:2], bias, *filter(None, [residual])], attrs, *views
        )


def _sum_of(b: Builder, bias: Value | None, addend: Value) -> Value:
    if bias is None:
        return addend
    return derived(b, bias.name, bias.shape, bias.dtype, np.add, bias, addend)
