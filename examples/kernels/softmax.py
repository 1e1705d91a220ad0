# device: a100-sxm4-80g
"""Softmax in one pass over memory: a program keeps its whole row in registers."""

import numpy as np

from xpusim.kernels import tiles as tl


@tl.kernel
def softmax(x, out, block):
    row, columns = tl.program_id(0), tl.arange(block)
    inside = columns < x.shape[1]
    values = tl.load(x.at[row, columns], inside, other=-np.inf)
    weights = tl.exp(values - tl.max(values))
    tl.store(out.at[row, columns], weights * (1 / tl.sum(weights)), inside)


def reference(x):
    weights = np.exp(x.astype(np.float64))
    return weights / weights.sum(axis=1, keepdims=True)


def main(ctx, *, rows: int = 512, columns: int = 1000):
    x, out = ctx.random((rows, columns), name="x"), ctx.empty((rows, columns), name="out")
    softmax[rows](ctx, x, out, block=1 << (columns - 1).bit_length())
    ctx.expect(out, lambda: reference(x.numpy()))
    return out
