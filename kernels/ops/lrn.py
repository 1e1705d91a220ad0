"""Local response normalisation and its gradient, on the CPU."""

from math import isfinite, prod

from xpusim.devices import CPUContext, blas, eigen
from xpusim.kernels.dispatch import register
from xpusim.kernels.enforce import enforce, enforce_like, enforce_rank
from xpusim.kernels.registry import Backend
from xpusim.memory import Layout, Tensor, float32, float64
from xpusim.memory.layouts import as_layout, to_channels_first


@register("lrn", Backend.CPU, dtypes=[float32, float64], outputs=["out", "mid_out"])
def lrn(
    ctx: CPUContext,
    x: Tensor,
    *,
    n: int = 5,
    k: float = 2.0,
    alpha: float = 1e-4,
    beta: float = 0.75,
    data_format: str = "AnyLayout",
) -> tuple[Tensor, Tensor]:
    """mid_out = k + alpha * (the sum of squares over n channels); out = x * mid_out ** -beta."""
    layout = _checked_layout(x, n, k, alpha, beta, data_format)
    out, mid = (ctx.empty(x.shape, x.dtype, layout, name=name) for name in ("out", "mid_out"))
    if x.size == 0:
        return out, mid
    x_first, out_first, mid_first = x, out, mid
    if layout is Layout.NHWC:
        x_first, out_first, mid_first = (
            ctx.empty(to_channels_first(x.shape), x.dtype, Layout.NCHW, name=f"{name}_nchw")
            for name in ("x", "out", "mid")
        )
        eigen.permute(ctx, x.with_layout(layout), x_first, (0, 3, 1, 2))

    squared = ctx.empty(x.size, x.dtype, name="squared")
    eigen.fill(ctx, mid_first, k)
    blas.vsquare(ctx, x.size, x_first, squared)
    blas.band_axpy(ctx, _around_channels(x_first, 1), n, alpha, squared, mid_first)
    blas.vpow(ctx, x.size, mid_first, -beta, out_first)
    blas.vmul(ctx, x.size, out_first, x_first, out_first)

    if layout is Layout.NHWC:
        eigen.permute(ctx, mid_first, mid, (0, 2, 3, 1))
        eigen.permute(ctx, out_first, out, (0, 2, 3, 1))
    return out, mid


@register("lrn_grad", Backend.CPU, dtypes=[float32, float64], outputs=["x_grad"])
def lrn_grad(
    ctx: CPUContext,
    x: Tensor,
    out: Tensor,
    mid_out: Tensor,
    out_grad: Tensor,
    *,
    n: int = 5,
    k: float = 2.0,
    alpha: float = 1e-4,
    beta: float = 0.75,
    data_format: str = "AnyLayout",
) -> Tensor:
    """The gradient of `lrn` with respect to x, from its two outputs."""
    layout = _checked_layout(x, n, k, alpha, beta, data_format)
    for name, tensor in (("out", out), ("mid_out", mid_out), ("out_grad", out_grad)):
        enforce_like(name, tensor, x.dtype, x.shape, "that of x")
        enforce(tensor.format in (None, layout), f"{name} is {tensor.layout}, but x is {layout}.")
    x_grad = ctx.empty(x.shape, x.dtype, layout, name="x_grad")
    if x.size == 0:
        return x_grad
    term = ctx.empty(x.size, x.dtype, name="term")
    blas.vmul(ctx, x.size, out_grad, out, term)
    blas.vdiv(ctx, x.size, term, mid_out, term)
    eigen.fill(ctx, x_grad, 0)
    shape = _around_channels(x, 3 if layout is Layout.NHWC else 1)
    blas.band_axpy(ctx, shape, n, -2 * alpha * beta, term, x_grad)
    blas.vmul(ctx, x.size, x_grad, x, x_grad)
    blas.vpow(ctx, x.size, mid_out, -beta, term)
    blas.vmul(ctx, x.size, term, out_grad, term)
    blas.vadd(ctx, x.size, x_grad, term, x_grad)
    return x_grad


def _checked_layout(
    x: Tensor, n: int, k: float, alpha: float, beta: float, data_format: str
) -> Layout:
    enforce_rank("x", x, "N, C, H, W")
    enforce(n > 0 and n % 2 == 1, f"n must be positive and odd, not {n}.")
    for name, value in (("k", k), ("alpha", alpha), ("beta", beta)):
        enforce(value >= 0 and isfinite(value), f"{name} must be finite and >= 0, not {value}.")
    layout = as_layout(data_format) or x.layout
    enforce(layout in (Layout.NCHW, Layout.NHWC), f"lrn takes NCHW or NHWC, not {layout}.")
    enforce(
        x.format in (None, layout), f"x is {x.layout}, but data_format is {layout}; change one."
    )
    return layout


def _around_channels(x: Tensor, axis: int) -> tuple[int, int, int]:
    return prod(x.shape[:axis]), x.shape[axis], prod(x.shape[axis + 1 :])
