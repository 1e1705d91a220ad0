# device: a100-sxm4-80g
# puzzle: attention
"""Attention, with no score in memory.

Set `out = softmax(q @ k.T / 8) @ v`, with the softmax along each row. The *queries* `q` and `out`
are [m, 64]. The *keys* `k` and the *values* `v` are [n, 64]. The [m, n] matrix inside the softmax
holds the *scores*, which may be in the hundreds.

The scores are too many to store, and the keys too many for one tile. So take the keys a block at a
time. For each query keep the largest score so far, the sum of `exp(score - largest)`, and the sum
of the values weighted by the same. When the largest grows, both sums were made with the old one:
multiply them by `exp(old - new)`. This is the *online softmax* of FlashAttention.

Marked: the values; no bugs; no scratch in global memory; the traffic, which allows for programs of
32 queries or more; and the time.

Hints:

1. `tl.max(scores, 1, keep_dims=True)` gives a column that broadcasts against the scores.
2. A key past the end loads as zeros, and so scores 0, which still has weight. Use `tl.where` to
   give it `float("-inf")`.
3. Divide by the sum once, after the loop.
"""

from xpusim import puzzles
from xpusim.kernels import tiles as tl

QUERIES, KEYS, WIDTH = 32, 64, 64


@tl.kernel
def attention(q, k, v, out):
    pass  # Write the kernel here.


def launch(ctx, q, k, v, out):
    attention[1](ctx, q, k, v, out)  # Choose the grid.


def main(ctx):
    puzzles.check("attention", launch, ctx)
