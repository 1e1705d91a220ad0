# device: a100-sxm4-80g
# puzzle: attention
"""A solution: a program keeps the softmax of its queries up to date, block by block."""

from xpusim import puzzles
from xpusim.kernels import tiles as tl

QUERIES, KEYS, WIDTH = 32, 64, 64


@tl.kernel
def attention(q, k, v, out):
    m, n = q.shape[0], k.shape[0]
    i = tl.program_id(0) * QUERIES + tl.arange(0, QUERIES)[:, None]
    d = tl.arange(0, WIDTH)[None, :]
    queries = tl.load(q.at[i, d], i < m) / WIDTH**0.5
    largest, total = tl.full((QUERIES, 1), float("-inf")), tl.zeros((QUERIES, 1))
    mixed = tl.zeros((QUERIES, WIDTH))
    for start in range(0, n, KEYS):
        j = start + tl.arange(0, KEYS)
        keys = tl.load(k.at[j[:, None], d], j[:, None] < n)
        values = tl.load(v.at[j[:, None], d], j[:, None] < n)
        scores = tl.where(j[None, :] < n, tl.dot(queries, keys.T), float("-inf"))
        new = tl.maximum(largest, tl.max(scores, 1, keep_dims=True))
        weights, fade = tl.exp(scores - new), tl.exp(largest - new)
        total = total * fade + tl.sum(weights, 1, keep_dims=True)
        mixed = tl.dot(weights, values, mixed * fade)
        largest = new
    tl.store(out.at[i, d], mixed / total, i < m)


def launch(ctx, q, k, v, out):
    attention[tl.cdiv(q.shape[0], QUERIES)](ctx, q, k, v, out)


def main(ctx):
    puzzles.check("attention", launch, ctx)
