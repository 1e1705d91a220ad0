"""Causal attention with an online softmax, checked against PyTorch's."""

import torch
import triton
import triton.language as tl


@triton.jit
def attend(q, k, v, out, tokens, scale, D: tl.constexpr, ROWS: tl.constexpr, KEYS: tl.constexpr):
    head = tl.program_id(1).to(tl.int64) * tokens * D
    rows, d = tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.arange(0, D)
    queries = tl.load(q + head + rows[:, None] * D + d[None, :])
    peak, total = tl.full((ROWS,), float("-inf"), tl.float32), tl.zeros((ROWS,), tl.float32)
    sums = tl.zeros((ROWS, D), tl.float32)
    for start in range(0, (tl.program_id(0) + 1) * ROWS, KEYS):
        keys = start + tl.arange(0, KEYS)
        scores = tl.dot(queries, tl.load(k + head + keys[None, :] * D + d[:, None])) * scale
        scores = tl.where(rows[:, None] >= keys[None, :], scores, float("-inf"))
        higher = tl.maximum(peak, tl.max(scores, 1))
        weights, fade = tl.exp2(scores - higher[:, None]), tl.exp2(peak - higher)
        values = tl.load(v + head + keys[:, None] * D + d[None, :])
        sums = tl.dot(weights.to(values.dtype), values, sums * fade[:, None])
        peak, total = higher, total * fade + tl.sum(weights, 1)
    tl.store(out + head + rows[:, None] * D + d[None, :], sums / total[:, None])


def attention(q, k, v, rows=128, keys=64, num_warps=8, **options):
    """Each is [heads, tokens, depth], and both tiles divide the tokens."""
    out, (heads, tokens, depth) = torch.empty_like(q), q.shape
    scale = 1.44269504 / depth**0.5  # for powers of 2, and not of e
    attend[tokens // rows, heads](
        q, k, v, out, tokens, scale, depth, rows, keys, num_warps=num_warps, **options
    )
    return out


if __name__ == "__main__":
    q, k, v = torch.randn(3, 4, 512, 64, dtype=torch.float16, device="cuda")
    wanted = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
    torch.testing.assert_close(attention(q, k, v), wanted, atol=2e-3, rtol=0)
