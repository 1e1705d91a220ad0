# device: xeon-8380
"""Paddle's lrn sums squares over a window of channels. A running sum loses the small terms beside
a huge one, and has nothing left once that is subtracted."""

import numpy as np

from xpusim.devices import blas, eigen


def lrn(ctx, x, n=5, k=2.0, alpha=1e-4, beta=0.75):
    _, channels, h, w = x.shape
    plane = h * w
    out, mid = ctx.empty(x.shape, name="out"), ctx.empty(x.shape, name="mid")
    squares = ctx.empty((channels + n - 1) * plane, name="squares")
    eigen.fill(ctx, squares, 0)
    eigen.fill(ctx, mid, k)
    blas.vsquare(ctx, x.size, x, squares.buffer + n // 2 * plane)
    for tap in range(n):
        blas.axpy(ctx, x.size, alpha, squares.buffer + tap * plane, mid)
    blas.vpow(ctx, x.size, mid, -beta, out)
    blas.vmul(ctx, x.size, out, x, out)
    return out


def main(ctx):
    channels = np.array([1e6, 1, 1, 1, 1, 1, 1, 1])
    out = lrn(ctx, ctx.to_device(channels.astype(np.float32).reshape(1, 8, 1, 1), name="x"))
    sums = np.convolve(channels**2, np.ones(5), "same")
    reference = channels * (2 + 1e-4 * sums) ** -0.75
    ctx.expect(out, reference.reshape(out.shape))
    return out
