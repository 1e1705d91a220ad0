"""Joining tensors, cutting them and padding them. Each keeps the stated layout."""

from collections.abc import Sequence

from xpusim.devices import Context
from xpusim.devices.vendor import slicing
from xpusim.kernels.dispatch import register
from xpusim.kernels.enforce import enforce, enforce_like
from xpusim.kernels.ops.general import ANY_TYPE, EVERYWHERE, MOVABLE
from xpusim.kernels.ops.movement import checked_element, existing_axis
from xpusim.kernels.registry import reads_views
from xpusim.memory import Tensor
from xpusim.numerics.arrays import resized


@register("concat", EVERYWHERE, dtypes=MOVABLE)
@reads_views("x")
def concat(ctx: Context, x: Sequence[Tensor], *, axis: int = 0) -> Tensor:
    """A list of tensors joined along an axis."""
    tensors = [x] if isinstance(x, Tensor) else x
    first = tensors[0]
    axis = existing_axis(axis, first)
    for i, each in enumerate(tensors):
        enforce_like(f"x[{i}]", each, first.dtype)
        enforce(
            each.ndim == first.ndim
            and resized(each.shape, axis, 0) == resized(first.shape, axis, 0),
            f"x[0], {list(first.shape)}, and x[{i}], {list(each.shape)}, may differ only along "
            f"axis {axis}.",
        )
    shape = resized(first.shape, axis, sum(each.shape[axis] for each in tensors))
    layout = next((each.format for each in tensors if each.format), None)
    out = ctx.empty(shape, first.dtype, layout, name="out")
    slicing.concat(ctx, [each.region() for each in tensors], out.region(), axis)
    return out


@register("split", EVERYWHERE, dtypes=MOVABLE)
@reads_views("x")
def split(ctx: Context, x: Tensor, *, sections: Sequence[int], axis: int = 0) -> list[Tensor]:
    """x cut along an axis into a list of tensors, whose lengths are `sections`."""
    axis = existing_axis(axis, x)
    enforce(
        min(sections, default=-1) >= 0 and sum(sections) == x.shape[axis],
        f"sections must be lengths that add up to {x.shape[axis]:,}, not {list(sections)}.",
    )
    parts = [
        ctx.empty(resized(x.shape, axis, length), x.dtype, x.format, name=f"out{i}")
        for i, length in enumerate(sections)
    ]
    slicing.split(ctx, x.region(), [part.region() for part in parts], axis)
    return parts


@register("slice", EVERYWHERE, dtypes=MOVABLE, aliases=["strided_slice"])
@reads_views("x")
def strided_slice(
    ctx: Context,
    x: Tensor,
    *,
    axes: Sequence[int],
    starts: Sequence[int],
    ends: Sequence[int],
    strides: Sequence[int] = (),
) -> Tensor:
    """x[start:end:stride] along each of some axes, as in Python. Strides are 1 unless given."""
    steps, named = strides or [1] * len(axes), [existing_axis(axis, x) for axis in axes]
    enforce(
        len(set(named)) == len(axes) == len(starts) == len(ends) == len(steps) and all(steps),
        "Each axis must be named once, with a start, an end and a stride other than 0, not "
        f"axes {list(axes)}, starts {list(starts)}, ends {list(ends)} and strides {list(steps)}.",
    )
    taken = [range(dim) for dim in x.shape]
    for axis, start, end, step in zip(named, starts, ends, steps, strict=True):
        taken[axis] = taken[axis][start:end:step]
    out = ctx.empty(map(len, taken), x.dtype, x.format, name="out")
    slicing.strided_slice(ctx, x.region(), out.region(), taken)
    return out


@register("pad", EVERYWHERE, dtypes=ANY_TYPE)
def pad(
    ctx: Context,
    x: Tensor,
    *,
    before: Sequence[int],
    after: Sequence[int],
    mode: slicing.PadMode = "constant",
    value: int | float = 0,
) -> Tensor:
    """x lengthened at both ends of each axis, in NumPy's modes. Negative pads crop it first."""
    enforce(
        len(before) == len(after) == x.ndim,
        f"before and after must each have {x.ndim} entries, one for each axis of x, not "
        f"{list(before)} and {list(after)}.",
    )
    shape = [sum(side) for side in zip(before, x.shape, after, strict=True)]
    enforce(
        min(shape, default=0) >= 0,
        f"Pads of {list(before)} and {list(after)} crop more than all of x, {list(x.shape)}.",
    )
    enforce(
        mode == "constant" or all(slicing.uncropped(x.shape, before, after)) or 0 in shape,
        f"Nothing of x, {list(x.shape)}, is left to pad with in {mode} mode; use constant mode.",
    )
    element = checked_element(value, x.dtype)
    out = ctx.empty(shape, x.dtype, x.format, name="out")
    slicing.pad(ctx, x.region(), out.region(), before, after, element, mode)
    return out
