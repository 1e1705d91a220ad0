# device: a100-sxm4-80g
# puzzle: reverse
"""A solution: each lane swaps one pair, so no element has two owners."""

from xpusim import puzzles
from xpusim.kernels import tiles as tl

BLOCK = 512


@tl.kernel
def reverse(x):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mirror = x.size - 1 - i
    inside = i < x.size // 2
    front = tl.load(x + i, inside)
    back = tl.load(x + mirror, inside)
    tl.store(x + i, back, inside)
    tl.store(x + mirror, front, inside)


def launch(ctx, x):
    reverse[tl.cdiv(x.size // 2, BLOCK)](ctx, x)


def main(ctx):
    puzzles.check("reverse", launch, ctx)
