# device: a100-sxm4-80g
"""Squares a result on the host. The copy that brings it there is only queued."""

from xpusim.devices import blas


def main(ctx):
    errors = ctx.random(1024, name="errors")
    fetched = ctx.host.empty(1024, name="fetched")
    squares = ctx.host.empty(1024, name="squares")
    ctx.copy(fetched, errors)
    ctx.synchronize()
    blas.vsquare(ctx.host, 1024, fetched, squares)
    return squares
