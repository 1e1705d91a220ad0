# device: a100-sxm4-80g
# puzzle: row-sums
"""Sum each row of a matrix.

Set `out[i]` to the sum of `x[i, :]`. Rows may be of any length.

Turning many elements into one is a *reduction*, and `tl.sum(tile)` does it within a program. A
kernel is ordinary Python, so a `for` loop can walk along a row that is longer than a tile. The
card's main memory is called *global memory*. It is read and written in *sectors* of 32 bytes, and
the bytes of all the sectors that your kernel asks for are its *traffic*.

Marked: the values; no bugs; the traffic, which may be a quarter more than one reading of `x`; and
the time.

Hints:

1. Give each program a row, and keep a tile of running sums, from `tl.zeros(BLOCK)`.
2. A lane that is masked out loads 0, which does a sum no harm.
3. `out[row] = total` stores one element.
"""

from xpusim import puzzles
from xpusim.kernels import tiles as tl

BLOCK = 512


@tl.kernel
def row_sums(x, out):
    pass  # Write the kernel here.


def launch(ctx, x, out):
    row_sums[1](ctx, x, out)  # Choose the grid.


def main(ctx):
    puzzles.check("row-sums", launch, ctx)
