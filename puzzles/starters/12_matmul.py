# device: a100-sxm4-80g
# puzzle: matmul
"""Multiply two matrices, in tiles.

Set `out = a @ b`, where `a` is [m, k] and `b` is [k, n], for any sizes.

Each element of `out` needs a row of `a` and a column of `b`. A program that computes a whole tile
of `out` can use each element that it loads many times, which is called *tiling*. It walks along k,
and at each step multiplies a tile of `a` by a tile of `b`. `tl.dot(a_tile, b_tile, sums)` gives
`a_tile @ b_tile + sums`.

Marked: the values; no bugs; the traffic, which may be that of 32 x 32 tiles of `out`; and the time.

Hints:

1. Start from `tl.zeros((TILE, TILE))`, and store once, after the loop.
2. All three sizes can end part-way through a tile. Masked lanes load 0, which adds nothing.
3. Once it passes, change `TILE`, and watch the traffic and the time pull against each other.
"""

from xpusim import puzzles
from xpusim.kernels import tiles as tl

TILE, STEP = 64, 32


@tl.kernel
def matmul(a, b, out):
    pass  # Write the kernel here.


def launch(ctx, a, b, out):
    matmul[1](ctx, a, b, out)  # Choose the grid.


def main(ctx):
    puzzles.check("matmul", launch, ctx)
