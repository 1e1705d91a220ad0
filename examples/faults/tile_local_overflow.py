# device: kunlun-r200
"""Adds two vectors. Two buffers of 8 KiB fit a K200's core, but an R200's holds only one."""

from xpusim.kernels import tiles as tl

PART = 2048


@tl.kernel
def add(x, y, out):
    block = tl.program_id(0)
    a = tl.local(PART, name="a")
    b = tl.local(PART, name="b")  # fault: on-chip-overflow in program 0
    tl.copy(a, x.at[block])
    tl.copy(b, y.at[block])
    tl.fence()
    a[:] += b[:]
    tl.copy(out.at[block], a).wait()


def main(ctx):
    shape = (2048 // PART, ctx.spec.cluster.cores, PART)
    x, y, out = ctx.random(shape, name="x"), ctx.random(shape, name="y"), ctx.empty(shape)
    add[shape[0]](ctx, x, y, out)
    return out
