"""Tensors filled with one value, with copies or a triangle of another tensor, or with one-hots."""

from collections.abc import Callable, Sequence

import numpy as np

from xpusim.devices import Context, eigen
from xpusim.devices.traversal import elementwise_work
from xpusim.devices.vendor.slicing import moving
from xpusim.kernels.dispatch import register
from xpusim.kernels.enforce import enforce, enforce_like
from xpusim.kernels.ops.general import ANY_TYPE, EVERYWHERE, result_like
from xpusim.kernels.ops.movement import checked_element
from xpusim.kernels.registry import reads_views
from xpusim.memory import Tensor, as_dtype, int64
from xpusim.memory.buffer import as_shape
from xpusim.memory.dtypes import DTypeLike
from xpusim.numerics.arithmetic import broadcast_shape
from xpusim.numerics.arrays import Array
from xpusim.sim.work import Streaming


@register("full", EVERYWHERE, dtypes=ANY_TYPE)
def full(
    ctx: Context, *, shape: Sequence[int], value: int | float = 0, dtype: DTypeLike = "float32"
) -> Tensor:
    """A tensor with one value throughout."""
    out = ctx.empty(shape, dtype, name="out")
    element = checked_element(value, as_dtype(dtype))
    if out.size:
        eigen.fill(ctx, out, element, "full")
    return out


@register("expand", EVERYWHERE, dtypes=ANY_TYPE)
@reads_views("x")
def expand(ctx: Context, x: Tensor, *, shape: Sequence[int]) -> Tensor:
    """x broadcast to a shape."""
    dims = as_shape(shape)
    enforce(
        broadcast_shape(x.shape, dims) == dims,
        f"x, {list(x.shape)}, does not broadcast to {list(dims)}: counted from the right, each of "
        "its dimensions must be the same or 1.",
    )
    out = ctx.empty(dims, x.dtype, name="out")
    if out.size:
        ctx.submit(
            "expand",
            reads={"x": x},
            writes={"out": out},
            work=elementwise_work(x.dtype, 0, out.region(), x.region()),
            compute=lambda x, out: np.copyto(out, x),
        )
    return out


@register("tile", EVERYWHERE, dtypes=ANY_TYPE)
def tile(ctx: Context, x: Tensor, *, repeat_times: Sequence[int]) -> Tensor:
    """The whole of x, repeated so many times along each axis."""
    enforce(
        len(repeat_times) == x.ndim and min(repeat_times, default=0) >= 0,
        f"repeat_times must be {x.ndim} counts, one for each axis of x, not {list(repeat_times)}.",
    )
    shape = [dim * times for dim, times in zip(x.shape, repeat_times, strict=True)]
    out = ctx.empty(shape, x.dtype, name="out")
    moving(ctx, "tile", {"x": x}, out, lambda x, out: np.copyto(out, np.tile(x, repeat_times)))
    return out


@register("one_hot", EVERYWHERE, dtypes=[int64])
def one_hot(ctx: Context, index: Tensor, values: Tensor, *, depth: int, axis: int = -1) -> Tensor:
    """`values[1]` where `index` says along a new axis of `depth`, and `values[0]` elsewhere.

    A negative index counts from the end, and one that is out of range marks nothing.
    """
    enforce_like("values", values, values.dtype, (2,), "off and on")
    enforce(depth > 0, f"depth must be positive, not {depth}.")
    rank = index.ndim + 1
    enforce(-rank <= axis < rank, f"axis must be from {-rank} to {rank - 1}, not {axis}.")
    place = axis % rank
    out = ctx.empty((*index.shape[:place], depth, *index.shape[place:]), values.dtype, name="out")

    def compute(index: Array, values: Array, out: Array) -> None:
        marked = np.where(index < 0, index + depth, index)[..., None] == np.arange(depth)
        np.moveaxis(out, place, -1)[...] = np.where(marked, values[1], values[0])

    if out.size:
        reads, work = {"index": index, "values": values}, Streaming(out.size, out.dtype, ops=2)
        ctx.submit("one_hot", reads=reads, writes={"out": out}, work=work, compute=compute)
    return out


@register("tril", EVERYWHERE, dtypes=ANY_TYPE)
def tril(ctx: Context, x: Tensor, *, diagonal: int = 0) -> Tensor:
    """Each matrix of x with zeros above a diagonal, which is counted up from the main one."""
    return _triangle(ctx, "tril", np.tril, x, diagonal)


@register("triu", EVERYWHERE, dtypes=ANY_TYPE)
def triu(ctx: Context, x: Tensor, *, diagonal: int = 0) -> Tensor:
    """Each matrix of x with zeros below a diagonal, which is counted up from the main one."""
    return _triangle(ctx, "triu", np.triu, x, diagonal)


def _triangle(
    ctx: Context, name: str, keep: Callable[[Array, int], Array], x: Tensor, diagonal: int
) -> Tensor:
    enforce(x.ndim >= 2, f"x must have rank 2 or more, [..., rows, columns], not {list(x.shape)}.")
    out, within = result_like(ctx, x), min(max(diagonal, -x.shape[-2]), x.shape[-1])
    if out.size:
        ctx.submit(
            name,
            reads={"x": x},
            writes={"out": out},
            work=Streaming(out.size, out.dtype, ops=2),  # a test of the position, and a choice
            compute=lambda x, out: np.copyto(out, keep(x, within)),
        )
    return out
