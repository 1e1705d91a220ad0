# device: kunlun-r200
"""Skips an empty batch. The early return passes through the common clean-up too."""

from xpusim.devices import enforce_not_null, enforce_success, xdnn
from xpusim.memory import float32


def main(ctx):
    x = ctx.random((0, 64), name="x")
    x_max = enforce_not_null(ctx.malloc(ctx.spec.max_buffer_floats, float32, "x_max"))
    try:
        if x.size == 0:
            ctx.free(x_max)
            return
        enforce_success(xdnn.findmax(ctx, x, x_max, x.size))
    finally:
        ctx.free(x_max)  # fault: double-free
