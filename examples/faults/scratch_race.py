# device: kunlun-r200
"""Runs one kernel on two streams. A guard's exit does not wait, so both get the same scratch."""

from xpusim.devices import enforce_not_null, enforce_success, xdnn
from xpusim.memory import float32, int16


def quantise(ctx, x):
    out = ctx.empty(x.shape, int16, name="out")
    with ctx.guard() as guard:
        x_max = enforce_not_null(guard.alloc_l3_or_gm(ctx.spec.max_buffer_floats, float32, "x_max"))
        enforce_success(xdnn.findmax(ctx, x, x_max, x.size))  # fault: scratch-race
        enforce_success(xdnn.quantization(ctx, x, out, x.size, x_max))
    return out


def main(ctx):
    keys, values = ctx.random(4096, name="keys"), ctx.random(4096, seed=1, name="values")
    side = ctx.stream("side")
    keys = quantise(ctx, keys)
    with ctx.on(side):
        values = quantise(ctx, values)
    return keys, values
