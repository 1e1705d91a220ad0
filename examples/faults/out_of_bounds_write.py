# device: kunlun-r200
"""Clears a gradient tile by tile. The last tile is short, and padding would hide its overrun."""

from xpusim.devices import enforce_success, xdnn

TILE = 256


def main(ctx):
    grad = ctx.empty(1020, name="grad")
    for start in range(0, grad.size, TILE):
        count = TILE
        status = xdnn.constant(ctx, grad.buffer + start, count, 0)  # fault: out-of-bounds-write
        enforce_success(status)
    return grad
