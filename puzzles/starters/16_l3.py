# device: kunlun-r200
# puzzle: l3
"""Scale a vector by its peak, and read it only once.

Set `out = x / max(abs(x))`, for a vector of up to a few MiB.

No element can be scaled until all have been seen, so this takes two passes. A GPU's cache might
keep `x` between them. An XPU has *L3* instead: 64 MiB on the chip, about four times as fast as
global memory, which holds only what you put there. It is lent by a *guard*, which takes it back at
the end of its `with` block. `guard.alloc_l3(n, "float32")` gives a buffer of n elements, and a
kernel loads from it and stores to it as it does with a tensor.

Marked: the values; no race, and no use of a buffer after its guard has ended; the traffic to global
memory, which may be one reading of `x` and one writing of `out`; and the time.

Hints:

1. As in the scan, the first launch leaves one number for each block.
2. The first pass has each block in hand. Where could it leave a copy for the second?
3. A cluster has 64 cores, so a block of 16,384 gives each a transfer of 1 KiB.
"""

from xpusim import puzzles
from xpusim.kernels import tiles as tl

BLOCK = 16384


@tl.kernel
def scale(x, out):
    pass  # Write the kernels here.


def launch(ctx, x, out):
    with ctx.guard() as guard:
        peaks = guard.alloc_l3(tl.cdiv(x.size, BLOCK), "float32", "peaks")
        scale[peaks.size](ctx, x, out)  # Choose the launches.


def main(ctx):
    puzzles.check("l3", launch, ctx)
