"""Joining tensors, cutting them and padding them. Each keeps the stated layout."""

from collections.abc import Sequence
from itertools import accumulate
from math import prod
from typing import Literal

import numpy as np

from xpusim.devices import Context
from xpusim.kernels.dispatch import register
from xpusim.kernels.enforce import enforce, enforce_like
from xpusim.kernels.ops.general import ANY_TYPE, EVERYWHERE
from xpusim.kernels.ops.movement import checked_element, existing_axis, moving, resized
from xpusim.memory import Region, Tensor
from xpusim.numerics.arrays import Array
from xpusim.sim.work import Streaming


@register("concat", EVERYWHERE, dtypes=ANY_TYPE)
def concat(ctx: Context, x: Sequence[Tensor], *, axis: int = 0) -> Tensor:
    """A list of tensors joined along an axis."""
    tensors = [x] if isinstance(x, Tensor) else x
    first = tensors[0]
    axis = existing_axis(axis, first)
    for i, each in enumerate(tensors):
        enforce_like(f"x[{i}]", each, first.dtype)
        enforce(
            each.ndim == first.ndim and resized(each, axis, 0) == resized(first, axis, 0),
            f"x[0], {list(first.shape)}, and x[{i}], {list(each.shape)}, may differ only along "
            f"axis {axis}.",
        )
    shape = resized(first, axis, sum(each.shape[axis] for each in tensors))
    layout = next((each.format for each in tensors if each.format), None)
    out = ctx.empty(shape, first.dtype, layout, name="out")
    parts = {f"x{i}": each for i, each in enumerate(tensors) if each.size}
    names = list(parts)

    def compute(out: Array, **arrays: Array) -> None:
        np.concatenate([arrays[name] for name in names], axis, out=out)

    moving(ctx, "concat", parts, out, compute)
    return out


@register("split", EVERYWHERE, dtypes=ANY_TYPE)
def split(ctx: Context, x: Tensor, *, sections: Sequence[int], axis: int = 0) -> list[Tensor]:
    """x cut along an axis into a list of tensors, whose lengths are `sections`."""
    axis = existing_axis(axis, x)
    enforce(
        min(sections, default=-1) >= 0 and sum(sections) == x.shape[axis],
        f"sections must be lengths that add up to {x.shape[axis]:,}, not {list(sections)}.",
    )
    parts = {
        f"out{i}": ctx.empty(resized(x, axis, length), x.dtype, x.format, name=f"out{i}")
        for i, length in enumerate(sections)
    }

    def compute(x: Array, **arrays: Array) -> None:
        pieces = np.split(x, list(accumulate(sections[:-1])), axis)
        for i, piece in enumerate(pieces):
            arrays[f"out{i}"][...] = piece

    if x.size:
        work = Streaming(x.size, x.dtype, ops=0)
        ctx.submit("split", reads={"x": x}, writes=parts, work=work, compute=compute)
    return list(parts.values())


@register("slice", EVERYWHERE, dtypes=ANY_TYPE, aliases=["strided_slice"])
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
    backwards = tuple(axis for axis, each in enumerate(taken) if each.step < 0)
    reads = {"x": _part(x, taken)}
    moving(ctx, "slice", reads, out, lambda x, out: np.copyto(out, np.flip(x, backwards)))
    return out


@register("pad", EVERYWHERE, dtypes=ANY_TYPE)
def pad(
    ctx: Context,
    x: Tensor,
    *,
    before: Sequence[int],
    after: Sequence[int],
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
    value: int | float = 0,
) -> Tensor:
    """x lengthened at both ends of each axis, in NumPy's modes. Negative pads crop it first."""
    enforce(
        len(before) == len(after) == x.ndim,
        f"before and after must each have {x.ndim} entries, one for each axis of x, not "
        f"{list(before)} and {list(after)}.",
    )
    sides = list(zip(before, x.shape, after, strict=True))
    shape = [sum(side) for side in sides]
    enforce(
        min(shape, default=0) >= 0,
        f"Pads of {list(before)} and {list(after)} crop more than all of x, {list(x.shape)}.",
    )
    kept = [range(max(-left, 0), dim + min(right, 0)) for left, dim, right in sides]
    enforce(
        mode == "constant" or all(kept) or 0 in shape,
        f"Nothing of x, {list(x.shape)}, is left to pad with in {mode} mode; use constant mode.",
    )
    widths = [(max(left, 0), max(right, 0)) for left, _, right in sides]
    inside = [slice(left, left + len(each)) for (left, _), each in zip(widths, kept, strict=True)]
    element = checked_element(value, x.dtype)

    def compute(x: Array, out: Array) -> None:
        if mode == "constant" or not x.ndim:
            out.fill(element)
            out[tuple(inside)] = x
        else:
            out[...] = np.pad(x, widths, mode)

    out = ctx.empty(shape, x.dtype, x.format, name="out")
    moving(ctx, "pad", {"x": _part(x, kept)}, out, compute)
    return out


def _part(x: Tensor, taken: Sequence[range]) -> Region:
    """Only these positions along each axis, in rising order, are checked and fetched."""
    if not all(taken):
        return x.buffer.view(map(len, taken))
    pitches = [prod(x.shape[axis + 1 :]) for axis in range(x.ndim)]
    pairs = list(zip(taken, pitches, strict=True))
    offset = sum(min(each[0], each[-1]) * pitch for each, pitch in pairs)
    strides = [pitch * (abs(each.step) if len(each) > 1 else 1) for each, pitch in pairs]
    return (x.buffer + offset).view(map(len, taken), strides, x.region().layout)
