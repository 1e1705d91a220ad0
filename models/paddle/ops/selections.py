"""Selections, whose length the data decides."""

import numpy as np

from xpusim.memory import int64
from xpusim.models.builder import Builder
from xpusim.models.decisions import nonzero_positions
from xpusim.models.graph import Value
from xpusim.models.paddle.lowering import PaddleNode, Results, onnx_results, stands_in_for
from xpusim.models.paddle.ops.indexing import broadcast


@stands_in_for("nonzero")
def nonzero(b: Builder, node: PaddleNode) -> Value:
    return b.transpose(nonzero_positions(b, node[0]), (1, 0))


@stands_in_for("masked_select")
def masked_select(b: Builder, node: PaddleNode) -> Value:
    shape = np.broadcast_shapes(node[0].shape, node[1].shape)
    x, mask = (_flat(b, broadcast(b, node[at], shape)) for at in (0, 1))
    return b.op("gather", x, _flat(b, nonzero_positions(b, mask)), axis=0)


@stands_in_for("unique")
def unique(b: Builder, node: PaddleNode) -> Results:
    attrs = {"sorted": node.attrs.get("is_sorted", True)}
    if node.attrs["axis"]:
        attrs["axis"] = node.attrs["axis"][0]
    out, *indices = onnx_results(b, "Unique", [node[0]], attrs)
    return [out, *(b.cast(each, node.dtype(int64)) for each in indices)]


def _flat(b: Builder, x: Value) -> Value:
    return b.reshape(x, [x.size])
