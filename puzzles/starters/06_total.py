# device: a100-sxm4-80g
# puzzle: total
"""Sum a whole vector.

Add every element of `x` to `out[0]`, which starts at 0.

One program would be too slow, and if many load `out[0]`, add to it and store it, they race. An
*atomic* does those three things as one step that nothing can interrupt, so
`tl.atomic_add(out, value)` is safe from any number of programs. Atomics on one address take turns,
though, so each one costs time.

Marked: the values; no race; and the time.

Hints:

1. Reduce within the program first.
2. A few hundred atomics cost little. A few hundred thousand cost more than all the rest.
"""

from xpusim import puzzles
from xpusim.kernels import tiles as tl

BLOCK = 2048


@tl.kernel
def total(x, out):
    pass  # Write the kernel here.


def launch(ctx, x, out):
    total[1](ctx, x, out)  # Choose the grid.


def main(ctx):
    puzzles.check("total", launch, ctx)
