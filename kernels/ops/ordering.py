"""Operators that depend on the order along an axis: running sums, and where the extremes lie."""

from collections.abc import Callable

import numpy as np

from xpusim.devices import Context
from xpusim.devices.vendor import functors
from xpusim.kernels.dispatch import register
from xpusim.kernels.enforce import enforce
from xpusim.kernels.ops.general import EVERYWHERE, FLOATS, NUMBERS, result_like
from xpusim.kernels.ops.movement import existing_axis
from xpusim.memory import Tensor, int64
from xpusim.numerics.arrays import Array, resized
from xpusim.numerics.halves import widen
from xpusim.numerics.ordering import ranking
from xpusim.sim.work import Reduction, Sort, stride_along

# A comparison, then a choice of the value and of its index.
_EXCHANGE_OPS = 3


@register("cumsum", EVERYWHERE, dtypes=NUMBERS)
def cumsum(
    ctx: Context, x: Tensor, *, axis: int = -1, exclusive: bool = False, reverse: bool = False
) -> Tensor:
    """Running sums along an axis, from its end if `reverse`, less each own term if `exclusive`."""
    return _scan(ctx, "cumsum", x, axis, exclusive, reverse)


@register("cumprod", EVERYWHERE, dtypes=NUMBERS)
def cumprod(
    ctx: Context, x: Tensor, *, axis: int = -1, exclusive: bool = False, reverse: bool = False
) -> Tensor:
    """Running products; see `cumsum`."""
    return _scan(ctx, "cumprod", x, axis, exclusive, reverse)


@register("logcumsumexp", EVERYWHERE, dtypes=FLOATS)
def logcumsumexp(
    ctx: Context, x: Tensor, *, axis: int = -1, exclusive: bool = False, reverse: bool = False
) -> Tensor:
    """log(cumsum(exp(x))), without overflow."""
    return _scan(ctx, "logcumsumexp", x, axis, exclusive, reverse)


def _scan(ctx: Context, name: str, x: Tensor, axis: int, exclusive: bool, reverse: bool) -> Tensor:
    axis, out = existing_axis(axis, x), result_like(ctx, x)
    if out.size:
        functors.scan(ctx, name, x.region(), out.region(), axis, exclusive, reverse)
    return out


def _register_position(name: str, extreme: str, find: Callable[[Array, int], Array]) -> None:
    def kernel(
        ctx: Context, x: Tensor, *, axis: int = -1, keepdim: bool = False, last: bool = False
    ) -> Tensor:
        axis = existing_axis(axis, x)
        length = x.shape[axis]
        enforce(length, f"Axis {axis} of x, {list(x.shape)}, is empty; it has no {extreme} value.")

        def compute(x: Array, out: Array) -> None:
            found = find(widen(np.flip(x, axis) if last else x), axis).reshape(out.shape)
            out[...] = length - 1 - found if last else found

        shape = resized(x.shape, axis, 1) if keepdim else x.shape[:axis] + x.shape[axis + 1 :]
        out = ctx.empty(shape, int64, name="out")
        if out.size:
            work = Reduction(
                out.size, length, x.dtype, _EXCHANGE_OPS, stride=stride_along(x.shape, axis)
            )
            ctx.submit(name, reads={"x": x}, writes={"out": out}, work=work, compute=compute)
        return out

    kernel.__name__ = kernel.__qualname__ = name
    kernel.__doc__ = f"The index of the {extreme} value along an axis: the first, or the `last`."
    register(name, EVERYWHERE, dtypes=NUMBERS)(kernel)


_register_position("argmax", "largest", np.argmax)
_register_position("argmin", "smallest", np.argmin)


@register("topk", EVERYWHERE, dtypes=NUMBERS, outputs=("out", "indices"))
def topk(
    ctx: Context, x: Tensor, *, k: int, axis: int = -1, largest: bool = True
) -> tuple[Tensor, Tensor]:
    """The k largest or smallest values along an axis, in order. Of equals, the earlier is first."""
    axis = existing_axis(axis, x)
    length = x.shape[axis]
    enforce(0 <= k <= length, f"k must be from 0 to {length:,}, the axis's length, not {k:,}.")

    def compute(x: Array, out: Array, indices: Array) -> None:
        indices[...] = ranking(x, axis, largest).take(np.arange(k), axis)
        out[...] = np.take_along_axis(x, indices, axis)

    out = ctx.empty(resized(x.shape, axis, k), x.dtype, name="out")
    indices = ctx.empty(out.shape, int64, name="indices")
    if out.size:
        work = Sort(x.size // length, length, x.dtype, k, stride_along(x.shape, axis))
        writes = {"out": out, "indices": indices}
        ctx.submit("topk", reads={"x": x}, writes=writes, work=work, compute=compute)
    return out, indices
