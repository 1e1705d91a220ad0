# device: a100-sxm4-80g
"""Three transposes, each faster than the last: watch Sectors, then Banks."""

from xpusim.kernels import tiles as tl

TILE = 32


@tl.kernel
def naive(x, out):
    """Each warp reads along a row, and so writes down a column: a sector for every element."""
    rows = tl.program_id(1) * TILE + tl.arange(TILE)[:, None]
    columns = tl.program_id(0) * TILE + tl.arange(TILE)[None, :]
    tile = x[rows, columns]
    out[columns, rows] = tile


def through_shared_memory(x, out, width):
    rows, columns = tl.ds(tl.program_id(1) * TILE, TILE), tl.ds(tl.program_id(0) * TILE, TILE)
    i, j = tl.arange(TILE)[:, None], tl.arange(TILE)[None, :]
    staged = tl.shared((TILE, width), x.dtype)
    staged[i, j] = x[rows, columns]
    tl.barrier()
    turned = staged[j, i]
    out[columns, rows] = turned


@tl.kernel
def tiled(x, out):
    """Both sides run along rows, but a column of the staged tile lies all in one bank."""
    through_shared_memory(x, out, TILE)


@tl.kernel
def padded(x, out):
    """One spare column puts each element of a column in a bank of its own."""
    through_shared_memory(x, out, TILE + 1)


def main(ctx, *, size: int = 1024):
    results = {}
    for kernel in (naive, tiled, padded):
        # Each has an input of its own, so that none finds another's in the cache.
        x, out = ctx.random((size, size), name="x"), ctx.empty((size, size), name="out")
        kernel[size // TILE, size // TILE](ctx, x, out, num_warps=8)
        results[kernel.name] = x, out
    for x, out in results.values():
        ctx.expect(out, lambda x=x: x.numpy().T)
    return {name: out for name, (_, out) in results.items()}
