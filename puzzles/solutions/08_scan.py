# device: a100-sxm4-80g
# puzzle: scan
"""A solution: one launch totals the blocks, and the next scans each from the totals before it."""

from xpusim import puzzles
from xpusim.kernels import tiles as tl

BLOCK = 2048


@tl.kernel
def block_totals(x, totals):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    totals[tl.program_id(0)] = tl.sum(tl.load(x + i, i < x.size))


@tl.kernel
def scan(x, totals, out):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    blocks = tl.arange(0, totals.size)
    before = tl.load(totals + blocks, blocks < tl.program_id(0))
    block = tl.load(x + i, i < x.size)
    tl.store(out + i, tl.sum(before) + tl.cumsum(block), i < x.size)


def launch(ctx, x, out):
    blocks = tl.cdiv(x.size, BLOCK)
    totals = ctx.empty(blocks, name="totals")
    block_totals[blocks](ctx, x, totals)
    scan[blocks](ctx, x, totals, out)


def main(ctx):
    puzzles.check("scan", launch, ctx)
