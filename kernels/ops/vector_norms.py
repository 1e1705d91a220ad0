"""`p_normalize` and `logsumexp`, which each walk a row twice."""

from collections.abc import Sequence
from math import inf

import numpy as np

from xpusim.devices import Context, eigen
from xpusim.kernels.dispatch import register
from xpusim.kernels.enforce import enforce
from xpusim.kernels.ops.general import EVERYWHERE, FLOATS, result_like
from xpusim.kernels.ops.movement import existing_axis
from xpusim.memory import Tensor
from xpusim.numerics.activations import EXP_OPS
from xpusim.numerics.arrays import Array
from xpusim.numerics.halves import widen
from xpusim.numerics.reductions import log_sum_exp, p_norm
from xpusim.sim.work import Reduction, stride_along


@register("p_normalize", EVERYWHERE, dtypes=FLOATS)
def p_normalize(ctx: Context, x: Tensor, *, p: int = 2, axis: int = -1) -> Tensor:
    """x over its 1-norm or 2-norm along an axis. A row of zeros stays so."""
    enforce(p in (1, 2), f"p must be 1 or 2, not {p}.")
    axis, out = existing_axis(axis, x), result_like(ctx, x)

    def compute(x: Array, out: Array) -> None:
        norm = p_norm(widen(x), (axis,), p)
        out[...] = widen(x) / np.where(norm == 0, 1, norm)

    if out.size:
        length = x.shape[axis]
        work = Reduction(x.size // length, length, x.dtype, 2, 2, stride_along(x.shape, axis))
        ctx.submit("p_normalize", reads={"x": x}, writes={"out": out}, work=work, compute=compute)
    return out


@register("logsumexp", EVERYWHERE, dtypes=FLOATS)
def logsumexp(
    ctx: Context, x: Tensor, *, axis: Sequence[int] = (), keepdim: bool = False
) -> Tensor:
    """log(sum(exp(x))) over some axes, without overflow. An empty `axis` means every axis."""
    axes = tuple(sorted({existing_axis(each, x) for each in axis} or range(x.ndim)))
    shape = [1 if i in axes else n for i, n in enumerate(x.shape) if keepdim or i not in axes]
    out = ctx.empty(shape, x.dtype, x.format if keepdim else None, name="out")

    def compute(x: Array, out: Array) -> None:
        out[...] = log_sum_exp(widen(x), axes).reshape(out.shape)

    if x.size:
        stride = stride_along(x.shape, *axes)
        work = Reduction(out.size, x.size // out.size, x.dtype, EXP_OPS + 3, 2, stride)
        ctx.submit("logsumexp", reads={"x": x}, writes={"out": out}, work=work, compute=compute)
    elif out.size:
        eigen.fill(ctx, out, -inf)
    return out
