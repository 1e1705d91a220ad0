# device: a100-sxm4-80g
"""Three matrix products, each faster than the last. Sizes must be multiples of the tiles."""

from xpusim.kernels import tiles as tl


def corner(block):
    return tl.ds(tl.program_id(1) * block, block), tl.ds(tl.program_id(0) * block, block)


@tl.kernel
def naive(a, b, c, block, depth):
    """Every element of the result fetches its own row and column."""
    i = (tl.program_id(1) * block + tl.arange(block)[:, None]).broadcast_to(block, block)
    j = (tl.program_id(0) * block + tl.arange(block)[None, :]).broadcast_to(block, block)
    total = tl.zeros((block, block))
    for k in range(a.shape[1]):
        total += a[i, k].to(tl.float32) * b[k, j]
    c[i, j] = total


@tl.kernel
def tiled(a, b, c, block, depth):
    """A tile of each operand is fetched once, and shared. Nothing is computed while it comes."""
    rows, columns = corner(block)
    a_tile, b_tile = tl.shared((block, depth), a.dtype), tl.shared((depth, block), b.dtype)
    total = tl.zeros((block, block))
    for k in range(0, a.shape[1], depth):
        tl.copy(a_tile, a.at[rows, k : k + depth])
        tl.copy(b_tile, b.at[k : k + depth, columns])
        tl.fence()
        tl.barrier()
        total = tl.dot(a_tile[:], b_tile[:], total)
        tl.barrier()
    c[rows, columns] = total


@tl.kernel
def double_buffered(a, b, c, block, depth):
    """The next tiles are on their way while these are multiplied."""
    rows, columns = corner(block)
    a_tiles, b_tiles = tl.shared((2, block, depth), a.dtype), tl.shared((2, depth, block), b.dtype)

    def fetch(step):
        along = tl.ds(step * depth, depth)
        tl.copy(a_tiles.at[step % 2], a.at[rows, along])
        tl.copy(b_tiles.at[step % 2], b.at[along, columns])

    total, steps = tl.zeros((block, block)), a.shape[1] // depth
    fetch(0)
    for step in range(steps):
        tl.fence()
        tl.barrier()
        if step + 1 < steps:
            fetch(step + 1)
        total = tl.dot(a_tiles[step % 2], b_tiles[step % 2], total)
    c[rows, columns] = total


def multiply(ctx, kernel=double_buffered, *, size, block, depth=32, dtype="float32"):
    a, b = (ctx.random((size, size), dtype, seed=n, name=name) for n, name in enumerate("ab"))
    c = ctx.empty((size, size), dtype, name="c")
    kernel[size // block, size // block](ctx, a, b, c, block, depth, num_warps=8)
    return a, b, c


def main(ctx, *, size: int = 256, block: int = 32):
    kernels = (naive, tiled, double_buffered)
    results = {each.name: multiply(ctx, each, size=size, block=block) for each in kernels}
    for a, b, c in results.values():
        ctx.expect(c, lambda a=a, b=b: a.numpy() @ b.numpy(), rtol=2e-4)
    return {name: c for name, (_, _, c) in results.items()}
