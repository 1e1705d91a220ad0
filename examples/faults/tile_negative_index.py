# device: a100-sxm4-80g
"""Subtracts each element's left neighbour. A row's first has none: -1 is in the row before."""

from xpusim.kernels import tiles as tl


@tl.kernel
def differences(x, out):
    row, j = tl.program_id(0), tl.arange(x.shape[1])
    left = tl.load(x.at[row, j - 1])  # fault: out-of-bounds-read in program 0
    out[row, j] = x[row, j] - left


def main(ctx):
    x, out = ctx.random((4, 128), name="x"), ctx.empty((4, 128), name="out")
    differences[4](ctx, x, out)
    return out
