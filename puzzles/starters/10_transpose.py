# device: a100-sxm4-80g
# puzzle: transpose
"""Transpose a matrix, and waste no bytes.

Set `out[j, i] = x[i, j]`, for a matrix of any shape.

A GPU's threads run in groups of 32, called *warps*. A warp takes 32 lanes that follow one another
along a tile's last axis, and asks for their addresses in one *request*. Memory answers in sectors
of 32 bytes. If the 32 float32s lie side by side, 4 sectors hold them, and the access is
*coalesced*. If they lie down a column, it takes 32 sectors, and seven eighths of each is wasted.

Marked: the values; no bugs; coalescing, for which every load and store must run along rows, a warp
wide; and the time.

Hints:

1. Write the obvious kernel first, and compare the pictures of its load and its store.
2. `tile.T` turns a tile on chip. Its addresses and its mask must be turned to match.
"""

from xpusim import puzzles
from xpusim.kernels import tiles as tl

TILE = 32


@tl.kernel
def transpose(x, out):
    pass  # Write the kernel here.


def launch(ctx, x, out):
    transpose[1](ctx, x, out)  # Choose the grid.


def main(ctx):
    puzzles.check("transpose", launch, ctx)
