# device: xeon-8380
"""Averages four gradients into an accumulator. New memory is not zero."""

from xpusim.devices import blas, eigen


def main(ctx):
    mean = ctx.empty(1024, name="mean")
    eigen.fill(ctx, mean, 0)
    for step in range(4):
        grad = ctx.random(1024, seed=step, name="grad")
        blas.axpy(ctx, mean.size, 0.25, grad, mean)
    return mean
