"""`transpose` and `cast`, and what all operators that only move values share."""

from collections.abc import Sequence

import numpy as np

from xpusim.devices import Context, eigen
from xpusim.kernels.dispatch import register
from xpusim.kernels.enforce import checked_axis, enforce
from xpusim.kernels.ops.general import ANY_TYPE, EVERYWHERE, MOVABLE, result_like
from xpusim.kernels.registry import reads_views
from xpusim.memory import DType, Layout, Tensor, as_dtype
from xpusim.memory.dtypes import NARROW_DTYPES, DTypeLike, bool_, float32
from xpusim.numerics.arrays import Array, Shape
from xpusim.numerics.narrow import Rounding, narrowed, widened
from xpusim.sim import Streaming

_LAYOUT_AFTER: dict[tuple[object, Shape], Layout] = {
    (Layout.NCHW, (0, 2, 3, 1)): Layout.NHWC,
    (Layout.NHWC, (0, 3, 1, 2)): Layout.NCHW,
}


@register("transpose", EVERYWHERE, dtypes=MOVABLE)
@reads_views("x")
def transpose(ctx: Context, x: Tensor, *, perm: Sequence[int]) -> Tensor:
    """Axis i of the result is axis `perm[i]` of x."""
    axes, unmoved = tuple(checked_axis("perm", axis, x) for axis in perm), tuple(range(x.ndim))
    enforce(
        tuple(sorted(axes)) == unmoved,
        f"perm must name each of the {x.ndim} axes of x once, not {list(perm)}.",
    )
    layout = x.format if axes == unmoved else _LAYOUT_AFTER.get((x.format, axes))
    out = ctx.empty([x.shape[axis] for axis in axes], x.dtype, layout, name="out")
    if out.size:
        eigen.permute(ctx, x, out, axes)
    return out


@register("cast", EVERYWHERE, dtypes=(*ANY_TYPE, *NARROW_DTYPES))
@reads_views("x")
def cast(
    ctx: Context, x: Tensor, *, dtype: DTypeLike, saturate: bool = True, rounding: Rounding = "up"
) -> Tensor:
    """x as another type. Floats become integers by rounding toward zero.

    Past the range of a float of 8 bits, values `saturate`, or else become infinite or NaN.
    `rounding` is for float8_e8m0fnu, whose values are the powers of two.
    """
    source, shape, target = x.dtype, x.shape, as_dtype(dtype)
    out = result_like(ctx, x, target)

    def convert(x: Array, y: Array) -> None:
        values = widened(source.loaded(x, shape))
        if target in NARROW_DTYPES:
            values = target.stored(narrowed(values, target.numpy, saturate, rounding))
        np.copyto(y, values, "unsafe")

    if out.size and (source in NARROW_DTYPES or target in NARROW_DTYPES):
        work = Streaming(x.size, float32)
        ctx.submit("cast", reads={"x": x}, writes={"y": out}, work=work, compute=convert)
    elif out.size:
        eigen.cast(ctx, x, out)
    return out


def existing_axis(axis: int, x: Tensor) -> int:
    enforce(x.ndim, "x is 0-d, so it has no axis; give it rank 1 or more.")
    return checked_axis("axis", axis, x)


def checked_element(value: float, dtype: DType) -> float:
    """A number that NumPy can store as this type."""
    if dtype.is_float or dtype is bool_:
        return float(value)
    limits = np.iinfo(dtype.numpy)
    enforce(
        limits.min <= value <= limits.max,
        f"value {value} is outside {dtype}; give one from {limits.min:,} to {limits.max:,}.",
    )
    return int(value)
