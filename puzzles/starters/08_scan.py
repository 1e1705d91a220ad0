# device: a100-sxm4-80g
# puzzle: scan
"""Keep a running total.

Set `out[i]` to the sum of `x[0]` to `x[i]`. This is a *scan*, or prefix sum.

`tl.cumsum(tile)` scans one tile, but each block also needs the total of all the blocks before it.
A barrier holds only one program's threads, so it cannot make a program wait for the others. A
second launch can, since it starts when the first has ended. `ctx.empty(n)`, in `launch`, makes a
*scratch* tensor of n unwritten float32s, in which one kernel can leave results for the next.

Marked: the values; no race; the traffic, which may be five times the size of `x`; and the time,
which allows for three launches.

Hints:

1. First store the total of each block.
2. There are few enough blocks for their totals to fit in one tile. Mask out those that do not come
   before yours.
"""

from xpusim import puzzles
from xpusim.kernels import tiles as tl

BLOCK = 2048


@tl.kernel
def scan(x, out):
    pass  # Write the kernels here.


def launch(ctx, x, out):
    scan[1](ctx, x, out)  # Choose the launches and their grids.


def main(ctx):
    puzzles.check("scan", launch, ctx)
