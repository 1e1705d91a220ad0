# device: kunlun-r200
"""Paddle's unfold_grad has its pads as top, left, bottom, right.
XDNN's col2im takes top, bottom, left, right."""

from xpusim.devices import enforce_not_null, enforce_success, xdnn


def unfold_grad(ctx, x, out_grad, ksize, paddings):
    (n, c, h, w), (kh, kw), (top, left, bottom, right) = x.shape, ksize, paddings
    oh, ow = h + top + bottom - kh + 1, w + left + right - kw + 1
    x_grad = ctx.empty(x.shape, x.dtype, name="x_grad")
    window = ksize, (1, 1), (top, bottom, left, right), (1, 1)
    with ctx.guard() as guard:
        columns = enforce_not_null(guard.alloc_l3_or_gm(out_grad.size, x.dtype, "columns"))
        shape = n, c, kh, kw, oh, ow
        enforce_success(xdnn.transpose(ctx, out_grad, columns, shape, (0, 4, 5, 1, 2, 3)))
        status = xdnn.col2im(ctx, columns, x_grad, n, c, h, w, *window)
        enforce_success(status)
    return x_grad


def main(ctx):
    x = ctx.random((1, 2, 4, 4), name="x")
    out_grad = ctx.random((1, 2 * 3 * 3, 2 * 4), name="out_grad")
    return unfold_grad(ctx, x, out_grad, ksize=(3, 3), paddings=(0, 1, 0, 1))
