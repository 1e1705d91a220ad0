# device: a100-sxm4-80g
# puzzle: total
"""A solution: each program sums a block, and adds that with one atomic."""

from xpusim import puzzles
from xpusim.kernels import tiles as tl

BLOCK = 2048


@tl.kernel
def total(x, out):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    part = tl.sum(tl.load(x + i, i < x.size))
    tl.atomic_add(out, part)


def launch(ctx, x, out):
    total[tl.cdiv(x.size, BLOCK)](ctx, x, out)


def main(ctx):
    puzzles.check("total", launch, ctx)
