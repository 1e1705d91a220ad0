# device: kunlun-k200
# puzzle: lesson-2
"""A solution to exercise 2."""

from xpusim import puzzles
from xpusim.devices import enforce_not_null, enforce_success, xdnn


def activate(ctx, images, outs):
    """out = x * tanh(x), for each image."""
    for x, out in zip(images, outs, strict=True):
        with ctx.guard() as guard:
            gate = enforce_not_null(guard.alloc_l3_or_gm(x.size, x.dtype, "gate"))
            enforce_success(xdnn.tanh(ctx, x, gate, x.size))
            enforce_success(xdnn.broadcast_mul(ctx, x, gate, out, x.shape, x.shape))


def main(ctx):
    puzzles.check("lesson-2", activate, ctx)
