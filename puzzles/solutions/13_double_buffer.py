# device: a100-sxm4-80g
# puzzle: double-buffer
"""A solution: the barrier shows each thread the new tiles, and frees the other buffers too."""

from xpusim import puzzles
from xpusim.kernels import tiles as tl

TILE, STEP = 64, 32


@tl.kernel
def matmul(a, b, out):
    rows, columns = tl.ds(tl.program_id(0) * TILE, TILE), tl.ds(tl.program_id(1) * TILE, TILE)
    a_tiles = tl.shared((2, TILE, STEP), name="a_tiles")
    b_tiles = tl.shared((2, STEP, TILE), name="b_tiles")

    def fetch(step):
        along = tl.ds(step * STEP, STEP)
        tl.copy(a_tiles.at[step % 2], a.at[rows, along])
        tl.copy(b_tiles.at[step % 2], b.at[along, columns])

    sums, steps = tl.zeros((TILE, TILE)), a.shape[1] // STEP
    fetch(0)
    for step in range(steps):
        tl.fence()
        tl.barrier()
        if step + 1 < steps:
            fetch(step + 1)
        sums = tl.dot(a_tiles[step % 2], b_tiles[step % 2], sums)
    out[rows, columns] = sums


def launch(ctx, a, b, out):
    m, n = out.shape
    matmul[m // TILE, n // TILE](ctx, a, b, out)


def main(ctx):
    puzzles.check("double-buffer", launch, ctx)
