"""Reading and writing where a tensor of indices says. A negative index counts from the end."""

from collections.abc import Callable, Sequence
from math import prod

import numpy as np

from xpusim.devices import Context, InvalidArgument
from xpusim.devices.request import Compute
from xpusim.devices.vendor.slicing import moving
from xpusim.kernels.dispatch import register
from xpusim.kernels.enforce import enforce, enforce_like
from xpusim.kernels.ops.general import ANY_TYPE, EVERYWHERE, MOVABLE
from xpusim.kernels.ops.movement import existing_axis
from xpusim.memory import Region, Tensor, int32, int64
from xpusim.memory.buffer import Selection
from xpusim.memory.dtypes import PACKED, bool_, uint8
from xpusim.memory.space import round_up
from xpusim.numerics.arrays import Array, Shape, resized
from xpusim.numerics.scattering import Merge, Positions, entries, scatter
from xpusim.sim.work import Streaming


@register("gather", EVERYWHERE, dtypes=(*MOVABLE, *PACKED))
def gather(ctx: Context, x: Tensor, index: Tensor, *, axis: int = 0) -> Tensor:
    """The entries of x along an axis that `index` names; its shape takes that axis's place."""
    enforce_indices(index)
    axis = existing_axis(axis, x)
    shape, outer, inner = x.shape, x.shape[:axis], x.shape[axis + 1 :]
    if x.dtype.per_byte > 1:
        nbytes, odd = divmod(prod(inner), x.dtype.per_byte)
        enforce(not odd, f"Each entry of {x!r} must fill whole bytes; cast it first.")
        rows = Tensor((*outer, shape[axis], nbytes), uint8, x.buffer.reinterpret(uint8))
        taken = gather(ctx, rows, index, axis=axis).buffer.reinterpret(x.dtype)
        return Tensor((*outer, *index.shape, *inner), x.dtype, taken)
    out = ctx.empty((*outer, *index.shape, *inner), x.dtype, name="out")

    def compute(x: Array, index: Array, out: Array) -> None:
        np.take(x, in_range(index, x.shape, axis), axis, out=out, mode="wrap")

    def locate(index: Array) -> Positions:
        return entries(shape, axis, in_range(index, shape, axis))

    source = _scattered(ctx, x, prod(outer) * index.size, prod(inner), index, locate)
    moving(ctx, "gather", {"x": source, "index": index}, out, compute)
    return out


@register("take_along_axis", EVERYWHERE, dtypes=ANY_TYPE)
def take_along_axis(ctx: Context, x: Tensor, index: Tensor, *, axis: int = 0) -> Tensor:
    """For each element of `index`, that of x at the same place, but moved along an axis to it."""
    return _take(ctx, "take_along_axis", x, index, index.shape, 1, _along(x, index, axis))


@register("gather_nd", EVERYWHERE, dtypes=ANY_TYPE)
def gather_nd(ctx: Context, x: Tensor, index: Tensor, *, batch_dims: int = 0) -> Tensor:
    """The parts of x whose coordinates, after `batch_dims` shared axes, are the rows of `index`."""
    inner, locate = _by_coordinates(x, index, batch_dims)
    return _take(ctx, "gather_nd", x, index, (*index.shape[:-1], *inner), prod(inner), locate)


@register("put_along_axis", EVERYWHERE, dtypes=ANY_TYPE)
def put_along_axis(
    ctx: Context,
    x: Tensor,
    index: Tensor,
    updates: Tensor,
    *,
    axis: int = 0,
    reduce: Merge = "assign",
    in_place: bool = False,
) -> Tensor:
    """A copy of x, or x `in_place`, with `updates` merged where take_along_axis would read."""
    locate = _along(x, index, axis)
    enforce_like("updates", updates, x.dtype, index.shape, "that of index")

    def merge(index: Array, updates: Array, out: Array) -> None:
        scatter(out, locate(index), updates, reduce)

    return _put(ctx, "put_along_axis", x, index, updates, 1, locate, merge, reduce, in_place)


@register("scatter_nd", EVERYWHERE, dtypes=ANY_TYPE)
def scatter_nd(
    ctx: Context,
    x: Tensor,
    index: Tensor,
    updates: Tensor,
    *,
    reduce: Merge = "assign",
    in_place: bool = False,
    perm: Sequence[int] = (),
) -> Tensor:
    """A copy of x, or x `in_place`, with `updates` merged into the parts that gather_nd reads.

    With `perm`, those are parts of x transposed so, but the result has the axes of x.
    """
    seen = x.permute(perm) if perm else x
    inner, locate = _by_coordinates(seen, index, 0)
    shape = (*index.shape[:-1], *inner)
    enforce_like("updates", updates, x.dtype, shape, "a part of x for each row of index")
    axes = [axis % x.ndim for axis in perm or range(x.ndim)]
    named = axes[: index.shape[-1]]
    outer, run = x.shape[: max(named) + 1], prod(x.shape[max(named) + 1 :])

    def locate_runs(index: Array) -> Positions:
        """A part is one run for each position along the axes that its coordinates skip."""
        given = dict(zip(named, locate(index), strict=True))
        skipped = np.indices([1 if a in given else n for a, n in enumerate(outer)], sparse=True)
        last = (..., *[np.newaxis] * len(outer))
        return tuple(given[a][last] if a in given else each for a, each in enumerate(skipped))

    def merge(index: Array, updates: Array, out: Array) -> None:
        scatter(out.transpose(axes), locate(index), updates, reduce)

    operands = x, index, updates
    return _put(ctx, "scatter_nd", *operands, run, locate_runs, merge, reduce, in_place)


def _take(
    ctx: Context,
    name: str,
    x: Tensor,
    index: Tensor,
    shape: Shape,
    run: int,
    locate: Callable[[Array], Positions],
) -> Tensor:
    out = ctx.empty(shape, x.dtype, name="out")
    source = _scattered(ctx, x, out.size // max(1, run), run, index, locate)
    reads = {"x": source, "index": index.region()}
    moving(ctx, name, reads, out, lambda x, index, out: np.copyto(out, x[locate(index)]))
    return out


def _put(
    ctx: Context,
    name: str,
    x: Tensor,
    index: Tensor,
    updates: Tensor,
    run: int,
    locate: Callable[[Array], Positions],
    merge: Compute,
    reduce: Merge,
    in_place: bool,
) -> Tensor:
    enforce(reduce != "mean" or x.dtype is not bool_, "bool has no mean; cast x to a number.")
    out = x if in_place else ctx.empty(x.shape, x.dtype, x.format, name="out")
    if out.size and not in_place:
        ctx.copy(out, x)
    if updates.size:
        ctx.submit(
            name,
            reads={"index": index, "updates": updates},
            updates={"out": _scattered(ctx, out, updates.size // run, run, index, locate)},
            work=Streaming(updates.size, x.dtype, ops=int(reduce != "assign")),
            compute=merge,
        )
    return out


def _along(x: Tensor, index: Tensor, axis: int) -> Callable[[Array], Positions]:
    enforce_indices(index)
    axis, shape = existing_axis(axis, x), x.shape
    enforce(
        index.ndim == x.ndim
        and all(a <= b for a, b in zip(resized(index.shape, axis, 0), x.shape, strict=True)),
        f"index, {list(index.shape)}, must have the rank of x, {list(x.shape)}, and be no longer "
        f"than it except along axis {axis}.",
    )

    def locate(index: Array) -> Positions:
        own = np.indices(index.shape, sparse=True)
        return (*own[:axis], in_range(index, shape, axis), *own[axis + 1 :])

    return locate


def _by_coordinates(
    x: Tensor, index: Tensor, batch_dims: int
) -> tuple[Shape, Callable[[Array], Positions]]:
    """The shape of the part that a row of `index` names, and how to find all those parts."""
    enforce_indices(index)
    enforce(
        0 <= batch_dims < index.ndim
        and index.shape[:batch_dims] == x.shape[:batch_dims]
        and 1 <= index.shape[-1] <= x.ndim - batch_dims,
        f"index, {list(index.shape)}, must start with {batch_dims} batch axes of x, "
        f"{list(x.shape)}, and end in rows of 1 to {x.ndim - batch_dims} coordinates.",
    )
    axes, shape = range(batch_dims, batch_dims + index.shape[-1]), x.shape

    def locate(index: Array) -> Positions:
        batch = np.indices(index.shape[:-1], sparse=True)[:batch_dims]
        return (*batch, *(in_range(index[..., i], shape, axis) for i, axis in enumerate(axes)))

    return x.shape[axes.stop :], locate


def enforce_indices(index: Tensor) -> None:
    if index.dtype is not int32:
        enforce_like("index", index, int64)


def in_range(index: Array, shape: Shape, axis: int) -> Array:
    length = shape[axis]
    for extreme in (int(index.max()), int(index.min())):
        if not -length <= extreme < length:
            fix = f"give indices from {-length:,} to {length - 1:,}" if length else "give none"
            raise InvalidArgument(
                f"The index {extreme:,} is outside axis {axis} of x, {list(shape)}, whose length "
                f"is {length:,}; {fix}."
            )
    return index


def _scattered(
    ctx: Context,
    x: Tensor,
    count: int,
    run: int,
    index: Tensor,
    locate: Callable[[Array], Positions],
) -> Region:
    """`count` runs of elements somewhere in x, each of which moves whole lines."""
    moved = count * round_up(run * x.dtype.itemsize, ctx.spec.gm.line)
    return Selection.of(x.region(), min(1, moved / max(1, x.nbytes)), index.region(), locate)
