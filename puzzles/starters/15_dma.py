# device: kunlun-r200
# puzzle: dma
"""The lengths of vectors, on an XPU.

`pairs` is [n, 2]. Set `out[i] = sqrt(pairs[i, 0] ** 2 + pairs[i, 1] ** 2)`.

An XPU has no warps and no cache. A program runs on a *cluster* of 64 *cores*, and this card has 8
clusters. A tile is dealt out in 64 equal parts, so a tile of 64 rows gives each core a row. Data
moves by *DMA*, an engine that copies one contiguous piece, a *transfer*, at a time. Every transfer
takes time to set up, however short it is. `tl.local(shape)` gives each core an array in its own
8 KiB of *local memory*: its shape is [64, *shape], and its first index is always `:`.

Marked: the values; no bugs; the transfers, which must average 256 bytes or more on every line; and
the time.

Hints:

1. Load `pairs.at[i, 0]` and `pairs.at[i, 1]` first, and look at the DMA column.
2. `pairs + j` counts through the floats as they lie in memory. Give each core one long run.
3. `tl.copy(part, addresses, mask).wait()` fills a local array, and `part[:, 0::2]` loads every
   other element of it. The addresses need the array's shape, with a row for each core.
"""

from xpusim import puzzles
from xpusim.kernels import tiles as tl

CORES, EACH = 64, 256


@tl.kernel
def lengths(pairs, out):
    pass  # Write the kernel here.


def launch(ctx, pairs, out):
    lengths[1](ctx, pairs, out)  # Choose the grid.


def main(ctx):
    puzzles.check("dma", launch, ctx)
