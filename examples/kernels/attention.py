# device: a100-sxm4-80g
"""Fused attention in float16. The softmax is kept up block by block, so no score reaches memory."""

import numpy as np

from xpusim.kernels import tiles as tl


@tl.kernel
def attention(q, k, v, out, block):
    head, rows = tl.program_id(1), tl.ds(tl.program_id(0) * block, block)
    _, length, width = q.shape
    queries = q[head, rows]
    peak, total = tl.full((block, 1), -np.inf), tl.zeros((block, 1))
    mixed = tl.zeros((block, width))
    for start in range(0, length, block):
        keys = tl.ds(start, block)
        scores = tl.dot(queries, k[head, keys].T) * width**-0.5
        new_peak = tl.maximum(peak, tl.max(scores, 1, keep_dims=True))
        weights = tl.exp(scores - new_peak)
        fade = tl.exp(peak - new_peak)  # what is summed so far was scaled by the old peak
        peak, total = new_peak, total * fade + tl.sum(weights, 1, keep_dims=True)
        mixed = tl.dot(weights.to(v.dtype), v[head, keys], mixed * fade)
    out[head, rows] = mixed / total


def reference(*tensors):
    q, k, v = (each.numpy().astype(np.float64) for each in tensors)
    weights = np.exp(q @ k.swapaxes(1, 2) / np.sqrt(q.shape[2]))
    return weights / weights.sum(axis=2, keepdims=True) @ v


def main(ctx, *, heads: int = 4, length: int = 512, width: int = 64, block: int = 64):
    shape = (heads, length, width)
    q, k, v = (ctx.random(shape, "float16", seed=n, name=name) for n, name in enumerate("qkv"))
    out = ctx.empty(shape, "float16", name="out")
    attention[length // block, heads](ctx, q, k, v, out, block)
    ctx.expect(out, lambda: reference(q, k, v))
    return out
