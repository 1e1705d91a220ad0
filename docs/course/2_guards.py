# device: kunlun-r200
"""sigmoid(x) * tanh(x), with both factors in a guard's scratch."""

from xpusim.devices import enforce_not_null, enforce_success, xdnn


def main(ctx):
    x = ctx.random(2**20, name="x")  # 4 MiB of float32
    out = ctx.empty(x.shape, name="out")
    with ctx.guard() as guard:
        gate = enforce_not_null(guard.alloc_l3_or_gm(x.size, x.dtype, "gate"))
        enforce_success(xdnn.sigmoid(ctx, x, gate, x.size))
        signal = enforce_not_null(guard.alloc_l3_or_gm(x.size, x.dtype, "signal"))
        enforce_success(xdnn.tanh(ctx, x, signal, x.size))
        enforce_success(xdnn.broadcast_mul(ctx, gate, signal, out, x.shape, x.shape))
    return out
