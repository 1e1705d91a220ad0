# device: a100-sxm4-80g
# puzzle: double-buffer
"""Fetch the next tiles while you multiply these.

Set `out = a @ b` again. Every size is now a multiple of 64, so you need no masks, but `a` and `b`
must reach shared memory by `tl.copy`, and not by loads.

`tl.copy(destination, source)` starts a copy and returns at once. Its values are there only after
its `.wait()`, or after `tl.fence()`, which waits for every copy. Other threads may use them after a
barrier as well. A program that copies, waits and multiplies stands idle during each copy. With two
buffers it can fill one while it multiplies from the other, which is *double buffering*.

Marked: the values; no buffer used before its copy has landed, or refilled while it is in use; the
method; the traffic, as before; and the overlap of copies with products.

Hints:

1. `tl.ds(start, size)` is a slice, so `tl.copy(buffers.at[0], a.at[rows, tl.ds(0, STEP)])` fills
   the first of `buffers = tl.shared((2, TILE, STEP))`, and `buffers[0]` loads it. `rows` is such
   a slice too, and `out[rows, columns] = sums` stores a tile.
2. Start the first copies before the loop. In step s, wait, start the copies for step s + 1, and
   only then multiply.
3. The last step has nothing to fetch.
"""

from xpusim import puzzles
from xpusim.kernels import tiles as tl

TILE, STEP = 64, 32


@tl.kernel
def matmul(a, b, out):
    pass  # Write the kernel here.


def launch(ctx, a, b, out):
    m, n = out.shape
    matmul[m // TILE, n // TILE](ctx, a, b, out)


def main(ctx):
    puzzles.check("double-buffer", launch, ctx)
