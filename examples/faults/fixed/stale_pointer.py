# device: kunlun-r200
"""Promotes weights to L3, which changes their address."""

from xpusim.devices import enforce_success, xdnn


def main(ctx):
    weights = ctx.random((64, 32), name="weights")
    out = ctx.empty((32, 64), name="out")
    ctx.move(weights, "l3")
    w = weights.buffer
    enforce_success(xdnn.transpose(ctx, w, out, (64, 32), (1, 0)))
    return out
