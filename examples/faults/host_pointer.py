# device: kunlun-r200
"""Transposes weights that were loaded into host memory, which the card cannot read."""

from xpusim.devices import enforce_success, xdnn


def main(ctx):
    loaded = ctx.host.random((64, 32), name="loaded")
    w = loaded
    out = ctx.empty((32, 64), name="out")
    enforce_success(xdnn.transpose(ctx, w, out, (64, 32), (1, 0)))  # fault: host-pointer
    return out
