# device: kunlun-r200
"""Local response normalisation. Each square is read five times, so the squares are kept in L3.

A program takes a channel, and each core a part of it. Try --set l3.size=0.
"""

import numpy as np

from xpusim.devices import enforce_not_null
from xpusim.kernels import tiles as tl

REACH, K, ALPHA, BETA = 2, 2.0, 0.1, 0.75


@tl.kernel
def square(x, squares):
    channel, part = tl.program_id(0), tl.local(x.shape[2])
    tl.copy(part, x.at[channel]).wait()
    values = part[:]
    part[:] = values * values
    tl.copy(squares.at[channel], part).wait()


@tl.kernel
def normalise(x, squares, out):
    channel, (channels, _, pixels) = tl.program_id(0), x.shape
    near = range(max(0, channel - REACH), min(channels, channel + REACH + 1))
    part, window = tl.local(pixels), tl.local((len(near), pixels))
    for slot, other in enumerate(near):
        tl.copy(window.at[:, slot], squares.at[other])
    tl.copy(part, x.at[channel])
    tl.fence()
    part[:] *= (K + ALPHA * tl.sum(window[:], axis=1)) ** -BETA
    tl.copy(out.at[channel], part).wait()


def reference(x):
    sums = [(x[max(0, c - REACH) : c + REACH + 1] ** 2).sum(axis=0) for c in range(len(x))]
    return x * (K + ALPHA * np.array(sums)) ** -BETA


def main(ctx, *, channels: int = 64, size: int = 64):
    x = ctx.random((channels, size, size), name="x")
    out, cores = ctx.empty(x.shape, name="out"), ctx.spec.cluster.cores
    by_core = (channels, cores, size * size // cores)
    with ctx.guard() as guard:
        squares = enforce_not_null(guard.alloc_l3_or_gm(x.size, x.dtype, "squares")).view(by_core)
        square[channels](ctx, x.reshape(by_core), squares)
        normalise[channels](ctx, x.reshape(by_core), squares, out.reshape(by_core))
    ctx.expect(out, lambda: reference(x.numpy()))
    return out
