# device: a100-sxm4-80g
# puzzle: banks
"""A solution: one spare column puts each element of a column in a bank of its own."""

from xpusim import puzzles
from xpusim.kernels import tiles as tl

TILE = 32


@tl.kernel
def transpose(x, out):
    m, n = x.shape
    top, left = tl.program_id(0) * TILE, tl.program_id(1) * TILE
    i, j = tl.arange(0, TILE)[:, None], tl.arange(0, TILE)[None, :]
    stage = tl.shared((TILE, TILE + 1), name="stage")
    tile = tl.load(x.at[top + i, left + j], (top + i < m) & (left + j < n))
    stage[i, j] = tile
    tl.barrier()
    turned = stage[j, i]
    tl.store(out.at[left + i, top + j], turned, (left + i < n) & (top + j < m))


def launch(ctx, x, out):
    m, n = x.shape
    transpose[tl.cdiv(m, TILE), tl.cdiv(n, TILE)](ctx, x, out)


def main(ctx):
    puzzles.check("banks", launch, ctx)
