# device: a100-sxm4-80g
"""Halves a span, rounding up. Half of 1 is then 1, so it never comes to 0."""

from xpusim.kernels import tiles as tl


@tl.kernel
def halvings(x):
    row = tl.program_id(0)
    span = x.shape[1]
    while span > 1:
        x[row] *= 0.5
        span = tl.cdiv(span, 2)


def main(ctx):
    x = ctx.random((2, 32), name="x")
    halvings[2](ctx, x, max_steps=1000)
    return x
