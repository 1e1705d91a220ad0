# device: a100-sxm4-80g
# puzzle: transpose
"""A solution: the tile is turned on chip, so both the load and the store run along rows."""

from xpusim import puzzles
from xpusim.kernels import tiles as tl

TILE = 32


@tl.kernel
def transpose(x, out):
    m, n = x.shape
    top, left = tl.program_id(0) * TILE, tl.program_id(1) * TILE
    i, j = tl.arange(0, TILE)[:, None], tl.arange(0, TILE)[None, :]
    tile = tl.load(x.at[top + i, left + j], (top + i < m) & (left + j < n))
    tl.store(out.at[left + i, top + j], tile.T, (left + i < n) & (top + j < m))


def launch(ctx, x, out):
    m, n = x.shape
    transpose[tl.cdiv(m, TILE), tl.cdiv(n, TILE)](ctx, x, out)


def main(ctx):
    puzzles.check("transpose", launch, ctx)
