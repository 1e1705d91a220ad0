# device: a100-sxm4-80g
"""Smooths a signal in place. Each block reads the edge of the one before, which is changing."""

from xpusim.kernels import tiles as tl


@tl.kernel
def smooth(x, out):
    i = tl.program_id(0) * 128 + tl.arange(128)
    left = tl.load(x + i - 1, i > 0)  # fault: read-write-race in program 1
    out[i] = (left + x[i]) / 2  # fault: missing-barrier in program 0


def main(ctx):
    x = ctx.random(512, name="x")
    out = x
    smooth[4](ctx, x, out)
    return out
