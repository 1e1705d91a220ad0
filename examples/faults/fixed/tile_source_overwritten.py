# device: kunlun-r200
"""Sends each result out of one buffer, which is refilled while the last may still be leaving."""

from xpusim.kernels import tiles as tl


@tl.kernel
def multiples(x, out):
    values, result = x[:], tl.local(64, name="result")
    for k in range(out.shape[0]):
        tl.fence()
        result[:] = k * values
        tl.copy(out.at[k], result)
    tl.fence()


def main(ctx):
    shape = (ctx.spec.cluster.cores, 64)
    x, out = ctx.random(shape, name="x"), ctx.empty((3, *shape), name="out")
    multiples[1](ctx, x, out)
    return out
