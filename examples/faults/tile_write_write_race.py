# device: a100-sxm4-80g
"""Keeps the largest of all blocks. Every program stores to one element, and any may be last."""

import numpy as np

from xpusim.kernels import tiles as tl


@tl.kernel
def largest(x, out):
    peak = tl.max(x[tl.program_id(0)])
    tl.store(out, peak)  # fault: write-write-race in program 1


def main(ctx):
    x, out = ctx.random((4, 128), name="x"), ctx.to_device(np.full(1, -np.inf, np.float32))
    largest[4](ctx, x, out)
    return out
