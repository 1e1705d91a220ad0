# device: a100-sxm4-80g
# puzzle: broadcast
"""A solution: a column of row numbers and a row of column numbers broadcast into a tile."""

from xpusim import puzzles
from xpusim.kernels import tiles as tl

ROWS, COLUMNS = 32, 64


@tl.kernel
def scale_and_shift(x, scale, bias, out):
    m, n = x.shape
    i = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    j = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    inside = (i < m) & (j < n)
    tile = tl.load(x.at[i, j], inside)
    factors = tl.load(scale + i, i < m)
    shifts = tl.load(bias + j, j < n)
    tl.store(out.at[i, j], tile * factors + shifts, inside)


def launch(ctx, x, scale, bias, out):
    m, n = x.shape
    scale_and_shift[tl.cdiv(m, ROWS), tl.cdiv(n, COLUMNS)](ctx, x, scale, bias, out)


def main(ctx):
    puzzles.check("broadcast", launch, ctx)
