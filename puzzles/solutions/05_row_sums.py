# device: a100-sxm4-80g
# puzzle: row-sums
"""A solution: a program walks along one row, and reduces its running sums at the end."""

from xpusim import puzzles
from xpusim.kernels import tiles as tl

BLOCK = 512


@tl.kernel
def row_sums(x, out):
    row, n = tl.program_id(0), x.shape[1]
    sums = tl.zeros(BLOCK)
    for start in range(0, n, BLOCK):
        j = start + tl.arange(0, BLOCK)
        sums += tl.load(x.at[row, j], j < n)
    out[row] = tl.sum(sums)


def launch(ctx, x, out):
    row_sums[x.shape[0]](ctx, x, out)


def main(ctx):
    puzzles.check("row-sums", launch, ctx)
