# device: xeon-8380
"""Sums each sample with the next: n samples make only n - 1 pairs."""

from xpusim.devices import blas


def main(ctx):
    x = ctx.random(1000, name="x")
    pairs = x.size
    sums = ctx.empty(pairs, name="sums")
    blas.vadd(ctx, pairs, x, x.buffer + 1, sums)  # fault: out-of-bounds-read
    return sums
