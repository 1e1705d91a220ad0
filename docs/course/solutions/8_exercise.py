# device: kunlun-r200
"""A solution to exercise 8."""

import numpy as np

from xpusim import kernels, testing
from xpusim.devices import PreconditionNotMet, enforce_not_null, enforce_success, xdnn
from xpusim.memory import Layout


def windows(h, w, kernel_sizes, strides, paddings, dilations):
    """How many windows fit down and across. Paddings are top, left, bottom, right."""
    padded = h + paddings[0] + paddings[2], w + paddings[1] + paddings[3]
    axes = zip(padded, kernel_sizes, strides, dilations, strict=True)
    return [(size - gap * (taps - 1) - 1) // step + 1 for size, taps, step, gap in axes]


@kernels.register("my_unfold_grad", "xpu", dtypes=["float32", "float16"])
def my_unfold_grad(ctx, x, out_grad, *, kernel_sizes, strides, paddings, dilations):
    if x.layout is not Layout.NCHW:
        raise PreconditionNotMet(f"my_unfold_grad needs NCHW, but x is {x.layout}.")
    x_grad = ctx.empty(x.shape, x.dtype, name="x_grad")
    if x_grad.size == 0:
        return x_grad
    n, c, h, w = x.shape
    by_tap = n, c, *kernel_sizes, *windows(h, w, kernel_sizes, strides, paddings, dilations)
    top, left, bottom, right = paddings
    window = kernel_sizes, strides, (top, bottom, left, right), dilations
    with ctx.guard() as guard:
        columns = enforce_not_null(guard.alloc_l3_or_gm(out_grad.size, x.dtype, "columns"))
        enforce_success(xdnn.transpose(ctx, out_grad, columns, by_tap, (0, 4, 5, 1, 2, 3)))
        enforce_success(xdnn.col2im(ctx, columns, x_grad, n, c, h, w, *window))
    return x_grad


# The check. Change only what is above this line.


def reference(x, out_grad, kernel_sizes, strides, paddings, dilations):
    """Add each tap of each window to the pixel under it, unless that is padding."""
    n, c, h, w = x.shape
    counts = windows(h, w, kernel_sizes, strides, paddings, dilations)
    if min(counts) < 1 or h == 0 or w == 0:
        raise ValueError("no window fits")
    taps = out_grad.reshape(n, c, *kernel_sizes, *counts)
    x_grad = np.zeros(x.shape)
    for i, j, down, across in np.ndindex(taps.shape[2:]):
        row = down * strides[0] + i * dilations[0] - paddings[0]
        column = across * strides[1] + j * dilations[1] - paddings[1]
        if 0 <= row < h and 0 <= column < w:
            x_grad[:, :, row, column] += taps[:, :, i, j, down, across]
    return x_grad


def out_grad_shape(n, c, h, w, kernel_sizes, strides, paddings, dilations):
    down, across = windows(h, w, kernel_sizes, strides, paddings, dilations)
    return n, c * kernel_sizes[0] * kernel_sizes[1], down * across


def check(ctx):
    """A quick search. Without `attrs`, `dims` and `devices` it is wider, and slower."""
    testing.check_kernel(
        my_unfold_grad,
        reference,
        shapes={"x": "n c h w", "out_grad": out_grad_shape},
        attrs={"kernel_sizes": [2, 3], "strides": [1, 1], "dilations": [1, 1]},
        dims={"n": [2], "c": [3], "h": [4], "w": [5]},
        devices=[ctx.spec],
        examples=5,
    )


def main(ctx):
    check(ctx)
    attrs = {"kernel_sizes": [3, 3], "strides": [1, 1], "paddings": [1] * 4, "dilations": [1, 1]}
    x = ctx.random((2, 64, 16, 16), name="x")
    out_grad = ctx.random(out_grad_shape(*x.shape, **attrs), name="out_grad")
    x_grad = my_unfold_grad(ctx, x, out_grad, **attrs)
    ctx.expect(x_grad, reference(x.numpy(), out_grad.numpy(), **attrs))
    testing.assert_budget(ctx, traffic={"gm": "1.5MiB"})
    ctx.checks.finish()
    if not ctx.checks.errors:
        ctx.note("Solved: the port matches its reference, within its budget.")
