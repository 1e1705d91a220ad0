# device: a100-sxm4-80g
# puzzle: smooth
"""Average each element with its two neighbours.

Set `out[i] = (x[i - 1] + x[i] + x[i + 1]) / 3`. At each end of the vector, the element stands in
for its own missing neighbour.

A kernel that reads a fixed pattern of neighbours is a *stencil*. The elements that it needs from
outside its own block are its *halo*. Programs may read the same elements as one another, but none
may read outside the tensor, and no index counts from the end as it does in Python.

Marked: the values; no access out of bounds, at either end; and the time.

Hints:

1. Load three tiles, each shifted by one from the last.
2. `tl.minimum` and `tl.maximum` work on indices too.
"""

from xpusim import puzzles
from xpusim.kernels import tiles as tl

BLOCK = 1024


@tl.kernel
def smooth(x, out):
    pass  # Write the kernel here.


def launch(ctx, x, out):
    smooth[tl.cdiv(x.size, BLOCK)](ctx, x, out)


def main(ctx):
    puzzles.check("smooth", launch, ctx)
