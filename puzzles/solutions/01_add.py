# device: a100-sxm4-80g
# puzzle: add
"""A solution: each program adds one block, and the mask trims the last."""

from xpusim import puzzles
from xpusim.kernels import tiles as tl

BLOCK = 1024


@tl.kernel
def add(x, y, out):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = i < x.size
    a = tl.load(x + i, inside)
    b = tl.load(y + i, inside)
    tl.store(out + i, a + b, inside)


def launch(ctx, x, y, out):
    add[tl.cdiv(x.size, BLOCK)](ctx, x, y, out)


def main(ctx):
    puzzles.check("add", launch, ctx)
