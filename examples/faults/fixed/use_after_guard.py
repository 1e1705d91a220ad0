# device: kunlun-r200
"""Quantises a filter. Its max is scratch, which ends with the guard."""

from xpusim.devices import enforce_not_null, enforce_success, xdnn
from xpusim.memory import float32, int16


def main(ctx):
    w = ctx.random(4096, name="w")
    out = ctx.empty(w.shape, int16, name="out")
    with ctx.guard() as guard:
        w_max = enforce_not_null(guard.alloc(ctx.spec.max_buffer_floats, float32, "w_max"))
        enforce_success(xdnn.findmax(ctx, w, w_max, w.size))
        enforce_success(xdnn.quantization(ctx, w, out, w.size, w_max))
    return out
