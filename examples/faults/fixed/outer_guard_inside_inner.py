# device: kunlun-r200
"""Guards share one stack: an inner one also releases what an outer one allocates inside it."""

from xpusim.devices import enforce_not_null, enforce_success, xdnn
from xpusim.memory import float32


def main(ctx):
    x = ctx.random((64, 32), name="x")
    out = ctx.empty(x.shape, name="out")
    with ctx.guard() as outer:
        kept = enforce_not_null(outer.alloc_l3_or_gm(x.size, float32, "kept"))
        with ctx.guard() as inner:
            turned = enforce_not_null(inner.alloc_l3_or_gm(x.size, float32, "turned"))
            enforce_success(xdnn.transpose(ctx, x, turned, (64, 32), (1, 0)))
            enforce_success(xdnn.transpose(ctx, turned, kept, (32, 8, 8), (0, 2, 1)))
        enforce_success(xdnn.transpose(ctx, kept, out, (32, 64), (1, 0)))
    return out
