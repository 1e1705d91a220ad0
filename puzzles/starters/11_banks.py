# device: a100-sxm4-80g
# puzzle: banks
"""Transpose by hand, through shared memory.

Set `out[j, i] = x[i, j]` again, but now without `.T`, or any other way to rearrange a loaded tile.
Do what a compiler does for `.T`: store the tile in shared memory, and load it the other way round.

Shared memory is 32 *banks*, and word w, of 4 bytes, lies in bank `w % 32`. A bank serves one word
at a time. If n threads of a warp want different words of one bank, they take turns, which is an
n-way *bank conflict*.

Marked: the values; no missing barrier; the method; coalescing; no bank conflict; and the time.

Hints:

1. With `stage = tl.shared((TILE, TILE))`, `stage[i, j] = tile` stores and `stage[j, i]` loads.
   Here `i` is a column and `j` a row of the numbers from 0 to `TILE - 1`.
2. In which banks do the 32 elements of one column of `stage` lie?
3. The array need not be the same shape as the tile.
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
    puzzles.check("banks", launch, ctx)
