"""Multiplying by gathered experts where they lie, in one product over tokens sorted by expert."""

from dataclasses import replace
from math import prod
from typing import NamedTuple

from xpusim.models.builder import Builder
from xpusim.models.graph import RESHAPE, Node, Value
from xpusim.models.passes.arrangements import (
    Order,
    Run,
    by_axis,
    joined,
    last_two_swapped,
    order_after,
    row_major,
)
from xpusim.models.passes.rewriting import Rewriter, is_built_in, merged
from xpusim.numerics.experts import experts_in_use


class _Side(NamedTuple):
    """An axis of a product's operand: the `experts` that are stacked along it, and one's `run`."""

    experts: Order
    run: Run

    @property
    def stacked(self) -> int:
        return prod(each.length for each in self.experts)


class _Gathered(NamedTuple):
    """An operand that is a gather, moved by the rest of a `chain`."""

    chain: list[Node]
    batch: tuple[int, ...]
    summed: _Side
    free: _Side


def group(rewriter: Rewriter, b: Builder) -> None:
    if not all(map(is_built_in, ("grouped_matmul", "topk", "sum"))):
        return
    orders: dict[Value, Value | None] = {}
    for product in rewriter.anchors("matmul"):
        for position in (1, 0):
            if gathered := _gathered(rewriter, product, position):
                first, b.layer = len(b.nodes), product.layer
                index = gathered.chain[0].inputs[1]
                if index not in orders:
                    orders[index] = _sorted_positions(b, index)
                _multiply(b, product, position, gathered, orders[index])
                *nodes, last = b.nodes[first:]
                rewriter.replace([product], *nodes, replace(last, outputs=product.outputs))
                break


def _gathered(rewriter: Rewriter, product: Node, position: int) -> _Gathered | None:
    operand = value = product.inputs[position]
    chain: list[Node] = []
    while (node := rewriter.producer(value)) and node.op in (RESHAPE, "transpose"):
        chain.insert(0, node)
        value = node.inputs[0]
    if not (node and _takes_whole_entries(node) and operand.dtype.is_float and operand.ndim > 1):
        return None
    weight, index = node.inputs
    stored = weight
    if (widening := rewriter.producer(weight)) and widening.op == "dequantize_linear":
        stored = widening.inputs[0]
    is_resident = stored.constant or stored in rewriter.graph.inputs
    if index.constant or not (is_resident and operand.size and product.output.size):
        return None
    order = order_after(chain, row_major(value.size))
    if not (axes := order and by_axis(order, operand.shape)):
        return None
    one = prod(weight.shape[1:])
    is_transposed = product.attrs.get(("transpose_x", "transpose_y")[position], False)
    summed, free = (
        _side(runs, one) for runs in axes[-2:][:: 1 if position ^ is_transposed else -1]
    )
    if not (summed and free and summed.run.length * free.run.length == one):
        return None
    # The index is only reshaped, so the experts must still be in its order.
    choices = [*(run for runs in axes[:-2] for run in runs), *summed.experts, *free.experts]
    if joined(choices) != joined([Run(index.size, one)]):
        return None
    return _Gathered([node, *chain], operand.shape[:-2], summed, free)


def _takes_whole_entries(node: Node) -> bool:
    if node.op == "gather_nd":
        return node.inputs[1].shape[-1] == 1 and not node.attrs.get("batch_dims")
    return node.op == "gather" and not node.attrs.get("axis")


def _side(runs: Order, one: int) -> _Side | None:
    """None unless it ends in one run through an expert, which has `one` elements in all."""
    if not runs or (step := runs[-1].step) >= one:
        return None
    length = min(runs[-1].length, one // step)
    if runs[-1].length % length:
        return None
    experts = joined([*runs[:-1], Run(runs[-1].length // length, step * length)])
    return _Side(experts, Run(length, step)) if length > 1 else None


def _sorted_positions(b: Builder, index: Value) -> Value | None:
    if index.size == 1:
        return None
    return b.ops("topk", b.reshape(index, [-1]), k=index.size, largest=False)[1]


def _multiply(
    b: Builder, product: Node, position: int, gathered: _Gathered, order: Value | None
) -> None:
    """Experts that are stacked along an axis of the product become a batch axis of their own."""
    (chain, batch, summed, free), x = gathered, product.inputs[1 - position]
    (weight, index), k, n = chain[0].inputs, summed.run.length, free.run.length
    # With the experts on the left, the whole product is transposed.
    is_transposed = product.attrs.get(("transpose_y", "transpose_x")[position], False)
    if x.ndim == 1:
        x = b.reshape(x, (1, x.size))
    elif position == is_transposed:
        x = b.transpose(x, last_two_swapped(x.ndim))
    *outer, m, _ = x.shape
    x = b.reshape(x, (prod(outer), m, summed.stacked, k))
    x = b.reshape(b.transpose(x, (0, 2, 1, 3)), (*outer, summed.stacked, 1, m, k))
    along_k, experts = summed.run.step == 1, weight.shape[0]
    weight = b.reshape(weight, (experts, n, k) if along_k else (experts, k, n))
    index = b.reshape(index, (*batch, summed.stacked, free.stacked))
    out = b.op("grouped_matmul", x, weight, index, order, transpose_weight=along_k)
    b.nodes[-1].fused = merged([product, *chain], "", (), {}).fused
    b.note(
        f"Which of {experts:,} experts are chosen depends on data. The {index.size:,} choices are "
        f"assumed to fall evenly on {experts_in_use(experts, index.size):,} of them."
    )
    if summed.stacked > 1:
        out = b.op("sum", out, axis=[out.ndim - 4])
    out = b.reshape(out, (-1, free.stacked, m, n))
    out = b.transpose(out, (0, 2, 1, 3) if position else (0, 1, 3, 2))
    b.op(RESHAPE, out, shape=product.output.shape)
