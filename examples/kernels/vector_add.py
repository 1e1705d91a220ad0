# device: a100-sxm4-80g
"""Adding two vectors: program ids, an index tile, and a mask for the last program's tail."""

from xpusim.kernels import tiles as tl


@tl.kernel
def add(x, y, out, n, block):
    i = tl.program_id(0) * block + tl.arange(0, block)
    mask = i < n
    a = tl.load(x + i, mask)
    b = tl.load(y + i, mask)
    tl.store(out + i, a + b, mask)


def main(ctx, *, n: int = 1_000_000, block: int = 1024):
    x, y, out = ctx.random(n, seed=1, name="x"), ctx.random(n, seed=2, name="y"), ctx.empty(n)
    add[tl.cdiv(n, block)](ctx, x, y, out, n, block)
    ctx.expect(out, lambda: x.numpy() + y.numpy())
    return out
