# device: a100-sxm4-80g
"""Doubles 1,000 elements in blocks of 256. The last block runs past the end."""

from xpusim.kernels import tiles as tl


@tl.kernel
def double(x, out):
    i = tl.program_id(0) * 256 + tl.arange(256)
    values = tl.load(x + i)  # fault: out-of-bounds-read in program 3
    tl.store(out + i, 2 * values)  # fault: out-of-bounds-write in program 3


def main(ctx):
    x, out = ctx.random(1000, name="x"), ctx.empty(1000, name="out")
    double[4](ctx, x, out)
    return out
