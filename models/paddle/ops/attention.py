"""Fused attention and rotary embeddings. Operands are [batch, sequence, heads, size]."""

import numpy as np

from xpusim.devices import Unimplemented
from xpusim.models.builder import Builder
from xpusim.models.graph import Argument, Value
from xpusim.models.paddle.lowering import PaddleNode, Results, stands_in_for
from xpusim.models.paddle.ops.indexing import broadcast
from xpusim.numerics.arrays import Array


@stands_in_for("flash_attn")
def flash_attn(b: Builder, node: PaddleNode) -> Value:
    """With `causal`, the last query stands at the last key."""
    q, k, causal = node[0], node[1], bool(node.attrs.get("causal"))
    if node.attrs.get("dropout") and not node.attrs.get("is_test"):
        raise Unimplemented("It is in training mode; export the model after model.eval().")
    attrs = {"causal": causal, "offset": (k.shape[1] - q.shape[1]) * causal, "heads_first": False}
    return b.op("flash_attention", q, k, node[2], node.optional(4), **attrs)


@stands_in_for("fused_rotary_position_embedding")
def rotary_embedding(b: Builder, node: PaddleNode) -> Results:
    """What Paddle calls the NeoX style turns neighbours, and the other style two halves."""
    interleaved = node.attrs.get("use_neox_rotary_style", True)
    order = (1, 0, 2, 3) if node.attrs.get("time_major") else (0, 1, 2, 3)
    batch, length, _, size = (node[0].shape[axis] for axis in order)
    positions = node.optional(5) if node.has(3) else None

    def table(position: int, function: np.ufunc) -> Value:
        def computed() -> Array:
            rates = node.attrs.get("rotary_emb_base", 1e4) ** (-np.arange(0, size, 2) / size)
            return np.asarray(function(np.outer(np.arange(length), rates)), node[0].dtype.numpy)

        if node.has(position):  # it holds each angle twice, once for each of a pair
            rows = b.reshape(b.cast(node[position], node[0].dtype), (-1, size))
            ends = [rows.shape[0] if positions else length, size if interleaved else size // 2]
            steps = [1, 2 if interleaved else 1]
            rows = b.op("slice", rows, axes=[0, 1], starts=[0, 0], ends=ends, strides=steps)
        else:
            rows = b.weight(b.layer, (length, size // 2), node[0].dtype, computed)
        return rows if positions else broadcast(b, rows, (batch, length, size // 2))

    angles = table(4, np.cos), table(3, np.sin), positions
    attrs = {"interleaved": interleaved, "heads_first": False}
    results: list[Argument] = [
        x and b.transpose(b.op("rotary_embedding", b.transpose(x, order), *angles, **attrs), order)
        for x in map(node.optional, range(3))
    ]
    return results
