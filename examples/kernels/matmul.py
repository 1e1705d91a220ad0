# device: a100-sxm4-80g
"""Three matrix products, each faster than the last. Sizes must be multiples of the tiles."""

from xpusim.kernels import tiles as tl


def corner(m, n):
    return tl.ds(tl.program_id(1) * m, m), tl.ds(tl.program_id(0) * n, n)


@tl.kernel
def naive(a, b, c, m, n, depth):
    """Every element of the result fetches its own row and column."""
    i = (tl.program_id(1) * m + tl.arange(m)[:, None]).broadcast_to(m, n)
    j = (tl.program_id(0) * n + tl.arange(n)[None, :]).broadcast_to(m, n)
    total = tl.zeros((m, n))
    for k in range(a.shape[1]):
        total += a[i, k].to(tl.float32) * b[k, j]
    c[i, j] = total


@tl.kernel
def tiled(a, b, c, m, n, depth):
    """A tile of each operand is fetched once, and shared. Nothing is computed while it comes."""
    rows, columns = corner(m, n)
    a_tile, b_tile = tl.shared((m, depth), a.dtype), tl.shared((depth, n), b.dtype)
    total = tl.zeros((m, n))
    for k in range(0, a.shape[1], depth):
        tl.copy(a_tile, a.at[rows, k : k + depth])
        tl.copy(b_tile, b.at[k : k + depth, columns])
        tl.fence()
        tl.barrier()
        total = tl.dot(a_tile[:], b_tile[:], total)
        tl.barrier()
    c[rows, columns] = total


@tl.kernel
def double_buffered(a, b, c, m, n, depth):
    """The next tiles are on their way while these are multiplied."""
    rows, columns = corner(m, n)
    a_tiles, b_tiles = tl.shared((2, m, depth), a.dtype), tl.shared((2, depth, n), b.dtype)

    def fetch(step):
        along = tl.ds(step * depth, depth)
        return (
            tl.copy(a_tiles.at[step % 2], a.at[rows, along]),
            tl.copy(b_tiles.at[step % 2], b.at[along, columns]),
        )

    total, steps = tl.zeros((m, n)), a.shape[1] // depth
    coming = fetch(0)
    for step in range(steps):
        due, coming = coming, fetch(step + 1) if step + 1 < steps else ()
        for copy in due:
            copy.wait()
        tl.barrier()
        total = tl.dot(a_tiles[step % 2], b_tiles[step % 2], total)
        tl.barrier()
    c[rows, columns] = total


def multiply(ctx, kernel=double_buffered, *, size, tile, dtype="float32"):
    """`tile` is the rows and columns of one program's part, and the depth of each step."""
    a, b = (ctx.random((size, size), dtype, seed=n, name=name) for n, name in enumerate("ab"))
    c = ctx.empty((size, size), dtype, name="c")
    kernel[size // tile[1], size // tile[0]](ctx, a, b, c, *tile, num_warps=8)
    return a, b, c


def main(ctx, *, size: int = 192, block: int = 32):
    kernels, tile = (naive, tiled, double_buffered), (block, block, 32)
    results = {each.name: multiply(ctx, each, size=size, tile=tile) for each in kernels}
    for a, b, c in results.values():
        ctx.expect(c, lambda a=a, b=b: a.numpy() @ b.numpy(), rtol=2e-4)
    return {name: c for name, (_, _, c) in results.items()}
