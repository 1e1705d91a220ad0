# device: a100-sxm4-80g
# puzzle: histogram
"""Count how often each value occurs.

`values` holds int32s from 0 to 63. Add to `counts[v]`, which starts at 0, how many of them are `v`.

A program runs on one of the card's processors, an *SM*, as 128 *threads* that share out each tile's
lanes. `tl.shared(BINS, tl.int32)` gives it an array in the SM's *shared memory*, which is fast, is
the program's own, and starts unwritten. Threads do not keep in step. If one writes an element that
another then uses, put `tl.barrier()` between the two: it holds every thread until all have come.

Marked: the values; no race and no missing barrier; the traffic, which may be 60% more than one
reading of `values`; and the time.

Hints:

1. `tl.atomic_add(counts + tile, 1, mask)` is right, but look at its traffic.
2. Keep counts of your own in shared memory, where atomics work too. `own[:] = 0` clears an array,
   `own[:]` loads it, and `counts.at[:]` gives all the addresses of `counts`.
3. There are three stages, and so two barriers.
"""

from xpusim import puzzles
from xpusim.kernels import tiles as tl

BINS, BLOCK = 64, 2048


@tl.kernel
def histogram(values, counts):
    pass  # Write the kernel here.


def launch(ctx, values, counts):
    histogram[1](ctx, values, counts)  # Choose the grid.


def main(ctx):
    puzzles.check("histogram", launch, ctx)
