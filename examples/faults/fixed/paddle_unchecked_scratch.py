# device: kunlun-k200
"""Paddle's unfold_grad on a full card. Unless its scratch is tested for null, the shortage looks
like a bad argument to transpose, and the caller never learns to make room."""

from xpusim.devices import External, XDNNError, enforce_not_null, enforce_success, xdnn
from xpusim.memory import uint8


def unfold_grad(ctx, x, out_grad, ksize):
    (n, c, h, w), (kh, kw) = x.shape, ksize
    x_grad = ctx.empty(x.shape, x.dtype, name="x_grad")
    shape, axes = (n, c, kh, kw, h - kh + 1, w - kw + 1), (0, 4, 5, 1, 2, 3)
    with ctx.guard() as guard:
        columns = guard.alloc_l3_or_gm(out_grad.size, x.dtype, "columns")
        enforce_not_null(columns, guard.shortage)
        enforce_success(xdnn.transpose(ctx, out_grad, columns, shape, axes))
        window = ksize, (1, 1), (0, 0), (1, 1)
        enforce_success(xdnn.col2im(ctx, columns, x_grad, n, c, h, w, *window))
    return x_grad


def main(ctx):
    x = ctx.random((8, 16, 64, 64), name="x")
    out_grad = ctx.random((8, 16 * 3 * 3, 62 * 62), name="out_grad")  # more than L3 holds
    cache = ctx.empty(ctx.device.gm.free_bytes - 8 * 2**20, uint8, name="cache")
    try:
        return unfold_grad(ctx, x, out_grad, (3, 3))
    except External as error:
        if error.status != XDNNError.NO_ENOUGH_WORKSPACE:
            raise
    ctx.free(cache)
    return unfold_grad(ctx, x, out_grad, (3, 3))
