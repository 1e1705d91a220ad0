# device: a100-sxm4-80g
"""A matmul's loop has one barrier, so a quick thread refills tiles that a slow one still reads."""

from xpusim.kernels import tiles as tl


@tl.kernel
def matmul(a, b, c):
    rows, columns = tl.ds(tl.program_id(1) * 32, 32), tl.ds(tl.program_id(0) * 32, 32)
    a_tile, b_tile = tl.shared((32, 32), name="a_tile"), tl.shared((32, 32), name="b_tile")
    total = tl.zeros((32, 32))
    for k in range(0, a.shape[1], 32):
        a_tile[:] = a[rows, k : k + 32]
        b_tile[:] = b[k : k + 32, columns]
        tl.barrier()
        total = tl.dot(a_tile[:], b_tile[:], total)
        tl.barrier()
    c[rows, columns] = total


def main(ctx):
    a, b = ctx.random((64, 64), name="a"), ctx.random((64, 64), seed=1, name="b")
    c = ctx.empty((64, 64), name="c")
    matmul[2, 2](ctx, a, b, c)
    return c
