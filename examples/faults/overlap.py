# device: kunlun-r200
"""Transposes a square matrix. Even a square one cannot be transposed in place."""

from xpusim.devices import enforce_success, xdnn


def main(ctx):
    x = ctx.random((64, 64), name="x")
    out = x
    enforce_success(xdnn.transpose(ctx, x, out, (64, 64), (1, 0)))  # fault: overlap
    return out
