"""Moving a bias, a residual and an activation into the product that they follow."""

from typing import Any

import numpy as np

from xpusim.models.builder import Builder
from xpusim.models.graph import RESHAPE, Graph, Node, Value
from xpusim.models.passes.rewriting import (
    Rewriter,
    activation_of,
    as_vector,
    derived,
    is_along,
    merged,
    other_operand,
)

# What libraries offer in an epilogue.
_ACTIVATIONS = frozenset(
    ["relu", "relu6", "leaky_relu", "sigmoid", "tanh", "silu", "gelu", "hardswish", "hardsigmoid"]
)


def fuse_convolutions(graph: Graph, b: Builder) -> Graph:
    return _fuse(graph, b, "conv2d", channel_axis=1)


def fuse_products(graph: Graph, b: Builder) -> Graph:
    return _fuse(graph, b, "linear", channel_axis=-1)


def _fuse(graph: Graph, b: Builder, op: str, channel_axis: int) -> Graph:
    rewriter = Rewriter(graph)
    for product in rewriter.anchors(op):
        is_plain = "activation" not in product.attrs and product.arg(3) is None
        first = product.attrs.get("data_format", "NCHW") == "NCHW"
        if product.output.dtype.is_float and is_plain and first:
            _extend(rewriter, b, product, channel_axis)
    return rewriter.result()


def _extend(rewriter: Rewriter, b: Builder, product: Node, axis: int) -> None:
    chain, sums = [product], product.output
    bias, residual, channels = product.arg(2), None, sums.shape[axis]
    attrs: dict[str, Any] = dict(product.attrs)
    while (node := rewriter.only_reader(x := chain[-1].output)) and "activation" not in attrs:
        if node.op in _ACTIVATIONS:
            attrs["activation"], attrs["activation_params"] = activation_of(node)
        elif node.op == "add" and node.output.shape == x.shape:
            addend = other_operand(node, x)
            same_channels = x.ndim > 1 and x.shape[axis] == channels
            same_channels &= axis < 0 or x.shape[0] == sums.shape[0]
            if same_channels and is_along(addend, x, axis) and (bias is None or bias.constant):
                bias = _sum_of(b, bias, as_vector(b, addend, channels))
            elif product.op == "conv2d" and not residual and addend.shape == x.shape == sums.shape:
                residual = addend
            else:
                break
        elif node.op != RESHAPE:
            break
        chain.append(node)
    while chain[-1].op == RESHAPE:
        chain.pop()
    if len(chain) == 1:
        return
    args = [*product.inputs[:2], bias, *filter(None, [residual])]
    out = chain[-1].output
    if out.shape == sums.shape:
        rewriter.replace(chain, merged(chain, product.op, args, attrs))
    else:
        flat = Value(out.name, sums.shape, out.dtype)
        view = Node(RESHAPE, (flat,), {"shape": out.shape}, (out,), product.layer)
        rewriter.replace(chain, merged(chain, product.op, args, attrs, (flat,)), view)


def _sum_of(b: Builder, bias: Value | None, addend: Value) -> Value:
    if bias is None:
        return addend
    return derived(b, bias.name, bias.shape, bias.dtype, np.add, bias, addend)
