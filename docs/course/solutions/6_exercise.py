# device: a100-sxm4-80g
# puzzle: lesson-6
"""A solution to exercise 6."""

from xpusim import puzzles
from xpusim.kernels import tiles as tl

TILE = 32


@tl.kernel
def add_tiles(x, y, out):
    top = tl.program_id(0) * TILE
    left = tl.program_id(1) * TILE
    i, j = tl.arange(TILE)[:, None], tl.arange(TILE)[None, :]
    straight = x[top + i, left + j]
    stage = tl.shared((TILE, TILE + 1), y.dtype)
    stage[i, j] = y[left + i, top + j]
    tl.barrier()
    turned = stage[j, i]
    out[top + i, left + j] = straight + turned


def add_transposed(ctx, x, y, out):
    """out = x + y.T, where the numbers of rows and of columns are multiples of 128."""
    rows, columns = x.shape
    add_tiles[rows // TILE, columns // TILE](ctx, x, y, out)


def main(ctx):
    puzzles.check("lesson-6", add_transposed, ctx)
