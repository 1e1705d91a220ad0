# device: a100-sxm4-80g
# puzzle: add
"""Add two vectors.

Set `out[i] = x[i] + y[i]`, for float32 vectors of any length, `x.size`.

A *kernel* is a function that runs on the card. `add[grid](ctx, ...)` *launches* it: the card runs
`grid` copies, called *programs*, and `tl.program_id(0)` tells each which one it is. A program works
on *tiles*, which are small arrays, and each place in a tile is a *lane*. `x + i` is a tile of
addresses, `tl.load` reads from them and `tl.store` writes to them. Both take a *mask*, a tile of
booleans, and skip the lanes where it is false.

`launch` runs on the *host*, which is the computer that holds the card, and `ctx` is its handle on
the card. It may use a tensor's `.size` and `.shape`, but only a kernel may use its values. Some
messages call `tl` by its full name, `tiles`.

Marked: the values; no access out of bounds; and the time, which needs the work to be spread over
many programs.

Hints:

1. Program `p` takes the elements `p * BLOCK + tl.arange(0, BLOCK)`.
2. The last block hangs over the end. `tl.load(x + i, mask)` and `tl.store(out + i, tile, mask)`
   must both leave those lanes alone.
"""

from xpusim import puzzles
from xpusim.kernels import tiles as tl

BLOCK = 1024


@tl.kernel
def add(x, y, out):
    pass  # Write the kernel here.


def launch(ctx, x, y, out):
    add[tl.cdiv(x.size, BLOCK)](ctx, x, y, out)  # cdiv divides, and rounds up


def main(ctx):
    puzzles.check("add", launch, ctx)
