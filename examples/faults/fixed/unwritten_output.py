# device: xeon-8380
"""Squares a vector in tiles. Its length is not a whole number of them."""

from xpusim.devices import blas

TILE = 256


def main(ctx):
    x = ctx.random(1000, name="x")
    out = ctx.empty(x.shape, name="out")
    for tile in range((x.size + TILE - 1) // TILE):
        start = tile * TILE
        count = min(TILE, x.size - start)
        blas.vsquare(ctx, count, x.buffer + start, out.buffer + start)
    return out
