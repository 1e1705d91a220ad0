# device: kunlun-r200
"""Scales a block in local memory. The copy that fetches it returns before the data has come."""

from xpusim.kernels import tiles as tl


@tl.kernel
def scale(x, out):
    block, part = tl.program_id(0), tl.local(64, name="part")
    tl.copy(part, x.at[block])
    tl.fence()
    values = part[:]
    out[block] = 2 * values


def main(ctx):
    shape = (2, ctx.spec.cluster.cores, 64)
    x, out = ctx.random(shape, name="x"), ctx.empty(shape, name="out")
    scale[2](ctx, x, out)
    return out
