# device: a100-sxm4-80g
"""A transpose, written directly and then through shared memory."""

from xpusim import reports
from xpusim.kernels import tiles as tl

SIZE, TILE = 256, 32


@tl.kernel
def direct(x, out):
    top = tl.program_id(0) * TILE
    left = tl.program_id(1) * TILE
    i, j = tl.arange(TILE)[:, None], tl.arange(TILE)[None, :]
    tile = x[top + i, left + j]
    out[left + j, top + i] = tile


@tl.kernel
def staged(x, out, width):
    top = tl.program_id(0) * TILE
    left = tl.program_id(1) * TILE
    i, j = tl.arange(TILE)[:, None], tl.arange(TILE)[None, :]
    stage = tl.shared((TILE, width), x.dtype)
    stage[i, j] = x[top + i, left + j]
    tl.barrier()
    turned = stage[j, i]
    out[left + i, top + j] = turned


def main(ctx, *, width: int = TILE):
    for kernel, arguments in [(direct, ()), (staged, (width,))]:
        x, out = ctx.random((SIZE, SIZE), name="x"), ctx.empty((SIZE, SIZE), name="out")
        kernel[SIZE // TILE, SIZE // TILE](ctx, x, out, *arguments)
        ctx.expect(out, x.numpy().T)

    for launch in reports.summarize(ctx).launches:
        sectors = max(line.sectors_per_request or 0 for line in launch.kernel.lines)
        banks = max(line.bank_conflicts or 1 for line in launch.kernel.lines)
        print(f"{launch.name}: worst sectors {sectors:g}, worst banks {banks:g}")
