# device: a100-sxm4-80g
# puzzle: smooth
"""A solution: the neighbours' indices are clamped to the vector."""

from xpusim import puzzles
from xpusim.kernels import tiles as tl

BLOCK = 1024


@tl.kernel
def smooth(x, out):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = i < x.size
    left = tl.load(x + tl.maximum(i - 1, 0), inside)
    middle = tl.load(x + i, inside)
    right = tl.load(x + tl.minimum(i + 1, x.size - 1), inside)
    tl.store(out + i, (left + middle + right) / 3, inside)


def launch(ctx, x, out):
    smooth[tl.cdiv(x.size, BLOCK)](ctx, x, out)


def main(ctx):
    puzzles.check("smooth", launch, ctx)
