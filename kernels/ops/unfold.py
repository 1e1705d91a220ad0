"""`unfold` and `unfold_grad` on the XPU."""

from collections.abc import Sequence

from xpusim.devices import PreconditionNotMet, XPUContext, enforce_not_null, enforce_success, xdnn
from xpusim.kernels.dispatch import register
from xpusim.kernels.enforce import checked_window, enforce, enforce_like, enforce_rank, too_small
from xpusim.kernels.registry import Backend
from xpusim.memory import Layout, Tensor, float16, float32
from xpusim.numerics.windows import Window


@register("unfold", Backend.XPU, dtypes=[float32, float16])
def unfold(
    ctx: XPUContext,
    x: Tensor,
    *,
    kernel_sizes: Sequence[int],
    strides: Sequence[int] = (1, 1),
    paddings: Sequence[int] = (0, 0, 0, 0),
    dilations: Sequence[int] = (1, 1),
) -> Tensor:
    """Sliding windows of [N, C, H, W] as columns [N, C*kh*kw, oh*ow].

    Paddings are [top, left, bottom, right] or [height, width].
    """
    window = _window("Unfold", x, kernel_sizes, strides, paddings, dilations)
    (n, c, h, w), (kh, kw) = x.shape, kernel_sizes
    oh, ow = window.output(h, w)
    out = ctx.empty((n, c * kh * kw, oh * ow), x.dtype, name="out")
    if out.size == 0:
        return out
    if x.size == 0:  # every window lies in the padding
        enforce_success(xdnn.constant(ctx, out, out.size, 0))
        return out
    with ctx.guard() as guard:
        columns = enforce_not_null(
            guard.alloc_l3_or_gm(out.size, x.dtype, "columns"), guard.shortage
        )
        enforce_success(
            xdnn.im2col(ctx, x, columns, n, c, h, w, kernel_sizes, strides, window.pads, dilations)
        )
        enforce_success(
            xdnn.transpose(ctx, columns, out, (n, oh, ow, c, kh, kw), (0, 3, 4, 5, 1, 2))
        )
    return out


@register("unfold_grad", Backend.XPU, dtypes=[float32, float16], outputs=["x_grad"])
def unfold_grad(
    ctx: XPUContext,
    x: Tensor,
    out_grad: Tensor,
    *,
    kernel_sizes: Sequence[int],
    strides: Sequence[int] = (1, 1),
    paddings: Sequence[int] = (0, 0, 0, 0),
    dilations: Sequence[int] = (1, 1),
) -> Tensor:
    """The gradient of `unfold`: each column added back to its pixels. Only x's shape is used."""
    window = _window("Unfold grad", x, kernel_sizes, strides, paddings, dilations)
    (n, c, h, w), (kh, kw) = x.shape, kernel_sizes
    oh, ow = window.output(h, w)
    why = f"[N, C*kh*kw, oh*ow] for {oh}x{ow} windows"
    enforce_like("out_grad", out_grad, x.dtype, (n, c * kh * kw, oh * ow), why)
    x_grad = ctx.empty(x.shape, x.dtype, Layout.NCHW, name="x_grad")
    if x_grad.size == 0:
        return x_grad
    with ctx.guard() as guard:
        columns = guard.alloc_l3_or_gm(out_grad.size, x.dtype, "columns")
        enforce_not_null(columns, guard.shortage)
        enforce_success(
            xdnn.transpose(ctx, out_grad, columns, (n, c, kh, kw, oh, ow), (0, 4, 5, 1, 2, 3))
        )
        enforce_success(
            xdnn.col2im(
                ctx, columns, x_grad, n, c, h, w, kernel_sizes, strides, window.pads, dilations
            )
        )
    return x_grad


def _window(
    op: str,
    x: Tensor,
    kernel_sizes: Sequence[int],
    strides: Sequence[int],
    paddings: Sequence[int],
    dilations: Sequence[int],
) -> Window:
    if x.layout is not Layout.NCHW:
        raise PreconditionNotMet(
            f"{op} takes only NCHW, not {x.layout}; use transfer_layout first."
        )
    enforce_rank("x", x, "N, C, H, W")
    if len(paddings) == 4:  # XDNN orders them differently from unfold
        top, left, bottom, right = paddings
        paddings = (top, bottom, left, right)
    window = checked_window(kernel_sizes, strides, paddings, dilations)
    enforce(min(window.output(*x.shape[2:])) > 0, too_small(x.shape[2:], window))
    return window
