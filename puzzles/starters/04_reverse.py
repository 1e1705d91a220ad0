# device: a100-sxm4-80g
# puzzle: reverse
"""Reverse a vector in place.

Afterwards `x[i]` must hold what `x[n - 1 - i]` held, where `n = x.size`. There is no second
vector, and from now on you choose the grid.

A card runs its programs in no fixed order, and many at once. If one program writes an element that
another reads or writes, the result depends on which comes first. That is a *race*. The checker
finds a race even when the values happen to come out right.

Marked: the values; no race; no scratch copy of the vector; and the time.

Hints:

1. Let each element belong to one lane of one program, which alone reads and writes it.
2. How many swaps reverse n elements? What becomes of the middle one?
"""

from xpusim import puzzles
from xpusim.kernels import tiles as tl

BLOCK = 512


@tl.kernel
def reverse(x):
    pass  # Write the kernel here.


def launch(ctx, x):
    reverse[1](ctx, x)  # Choose the grid.


def main(ctx):
    puzzles.check("reverse", launch, ctx)
