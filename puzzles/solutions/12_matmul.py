# device: a100-sxm4-80g
# puzzle: matmul
"""A solution: a program keeps one tile of sums, and walks along k."""

from xpusim import puzzles
from xpusim.kernels import tiles as tl

TILE, STEP = 64, 32


@tl.kernel
def matmul(a, b, out):
    (m, k), n = a.shape, b.shape[1]
    i = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    j = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    sums = tl.zeros((TILE, TILE))
    for start in range(0, k, STEP):
        along = start + tl.arange(0, STEP)
        across, down = along[None, :], along[:, None]
        a_tile = tl.load(a.at[i, across], (i < m) & (across < k))
        b_tile = tl.load(b.at[down, j], (down < k) & (j < n))
        sums = tl.dot(a_tile, b_tile, sums)
    tl.store(out.at[i, j], sums, (i < m) & (j < n))


def launch(ctx, a, b, out):
    m, n = out.shape
    matmul[tl.cdiv(m, TILE), tl.cdiv(n, TILE)](ctx, a, b, out)


def main(ctx):
    puzzles.check("matmul", launch, ctx)
