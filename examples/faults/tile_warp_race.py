# device: a100-sxm4-80g
"""Reverses a vector in place. One warp may store an element before another has loaded it."""

from xpusim.kernels import tiles as tl


@tl.kernel
def reverse(x):
    i = tl.arange(128)
    values = x[i]
    x[127 - i] = values  # fault: missing-barrier in program 0


def main(ctx):
    x = ctx.random(128, name="x")
    reverse[1](ctx, x)
    return x
