# device: a100-sxm4-80g
# puzzle: softmax
"""Turn each row into probabilities.

Set `out[i, j] = exp(x[i, j]) / sum(exp(x[i, :]))`. A row has at most 1,024 elements, and its
values may be in the hundreds, of either sign.

A float32 overflows above `exp(88)`. Subtracting one number from a whole row leaves its softmax as
it was, so subtract the row's largest. That makes three steps: the largest, the sum and the
division. Doing them all on a tile that is loaded once, with no trip to memory between them, is
called *fusing* them.

Marked: the values; no bugs; the traffic, which may be a fifth more than one reading of `x` and one
writing of `out`; and the time.

Hints:

1. `tl.max`, `tl.exp` and `tl.sum` are all that you need.
2. `tl.load(addresses, mask, other=...)` chooses what masked lanes hold. Which value can change
   neither the largest nor the sum?
"""

from xpusim import puzzles
from xpusim.kernels import tiles as tl

BLOCK = 1024


@tl.kernel
def softmax(x, out):
    pass  # Write the kernel here.


def launch(ctx, x, out):
    softmax[1](ctx, x, out)  # Choose the grid.


def main(ctx):
    puzzles.check("softmax", launch, ctx)
