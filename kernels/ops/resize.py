"""`resize` and `grid_sample`: interpolation, each in one launch."""

from collections.abc import Sequence
from dataclasses import replace
from math import isfinite, prod

import numpy as np

from xpusim.devices import Context
from xpusim.kernels.dispatch import register
from xpusim.kernels.enforce import enforce, image_layout
from xpusim.kernels.ops.general import ANY_TYPE, EVERYWHERE, FLOATS
from xpusim.memory import Tensor
from xpusim.memory.dtypes import bool_
from xpusim.numerics.arrays import Array
from xpusim.numerics.resampling import (
    TAPS,
    Border,
    Coordinates,
    Interpolation,
    Resampler,
    Rounding,
    Stretch,
    sample_grid,
)
from xpusim.sim import Streaming

# Finding a position takes a multiply-add, a rounding and a clamp.
_POSITION_OPS = 4


@register("resize", EVERYWHERE, dtypes=ANY_TYPE)
def resize(
    ctx: Context,
    x: Tensor,
    *,
    sizes: Sequence[int] = (),
    scales: Sequence[float] = (),
    mode: Interpolation = "nearest",
    coordinates: Coordinates = "half_pixel",
    rounding: Rounding = "round_prefer_floor",
    cubic_a: float = -0.75,
    exclude_outside: bool = False,
    antialias: bool = False,
    starts: Sequence[float] = (),
    ends: Sequence[float] = (),
    extrapolation_value: float = 0.0,
) -> Tensor:
    """x interpolated to `sizes`, with ONNX's modes. Each list has one entry for every axis.

    `scales` maps the coordinates; either it or `sizes` follows from the other. `starts` and `ends`
    are the crop of tf_crop_and_resize, as shares of each axis.
    """
    enforce(sizes or scales or not x.ndim, "Give sizes or scales, with an entry for every axis.")
    for name, each in {"sizes": sizes, "scales": scales, "starts": starts, "ends": ends}.items():
        enforce(
            len(each) in (0, x.ndim) and all(map(isfinite, each)),
            f"{name} must have a number for each axis of x, {list(x.shape)}, not {list(each)}.",
        )
    enforce(min(scales, default=1) > 0, f"scales must be positive, not {list(scales)}.")
    enforce(min(sizes, default=0) >= 0, f"sizes must not be negative: {list(sizes)}.")
    enforce(mode == "nearest" or x.dtype is not bool_, "A bool tensor takes only mode=nearest.")
    sizes = sizes or list(map(scaled_size, x.shape, scales))
    scales = scales or [new / old if old else 1 for new, old in zip(sizes, x.shape, strict=True)]
    enforce(x.size or not prod(sizes), f"An empty x, {list(x.shape)}, has nothing to interpolate.")
    out = ctx.empty(sizes, x.dtype, x.format, name="out")
    if not out.size:
        return out

    crop = (starts or [0] * x.ndim, ends or [1] * x.ndim)
    stretches = [
        each
        for each in map(Stretch, range(x.ndim), x.shape, sizes, scales, *crop)
        if (each.outputs, each.scale, each.start, each.end) != (each.pixels, 1, 0, 1)
    ]
    # Gathering along an inner axis is the slowest, so it is done while the image is smallest.
    stretches.sort(key=lambda s: (1, -s.axis) if s.outputs > s.pixels else (0, s.axis))
    resampler = Resampler(
        mode, coordinates, rounding, cubic_a, exclude_outside, antialias, extrapolation_value
    )
    coverage = prod(
        min(1, s.outputs * resampler.taps(s) / s.pixels)
        for s in stretches
        if prod(x.shape[s.axis + 1 :]) * x.dtype.itemsize >= ctx.spec.gm.line
    )
    taps = prod(map(resampler.taps, stretches))
    ctx.submit(
        f"resize_{mode}",
        reads={"x": replace(x.region(), coverage=coverage)},
        writes={"out": out},
        work=Streaming(out.size, x.dtype, _POSITION_OPS * len(stretches) + 2 * taps - 1),
        compute=lambda x, out: resampler.resize(x, stretches, out),
        elementwise=False,
    )
    return out


def scaled_size(size: int, scale: float) -> int:
    """Rounded down from a float32 product, so that 10 times 0.7 is 7."""
    return size if scale == 1 else int(np.float32(size) * np.float32(scale))


@register("grid_sample", EVERYWHERE, dtypes=FLOATS)
def grid_sample(
    ctx: Context,
    x: Tensor,
    grid: Tensor,
    *,
    mode: Interpolation = "linear",
    padding_mode: Border = "zeros",
    align_corners: bool = True,
) -> Tensor:
    """x, [N, C, ...], interpolated at the points of grid, [N, ..., spatial rank].

    A point's coordinates run from -1 to 1 across the image, with the last axis first.
    """
    rank = x.ndim - 2
    enforce(rank > 0 and all(x.shape[2:]), f"x must be [N, C, pixels...], not {list(x.shape)}.")
    enforce(
        grid.dtype.is_float
        and grid.ndim == x.ndim
        and (grid.shape[0], grid.shape[-1]) == (x.shape[0], rank),
        f"grid must be floats of rank {x.ndim}, [{x.shape[0]}, ..., {rank}], not "
        f"{grid.dtype}{list(grid.shape)}.",
    )
    layout = image_layout(x, "NCHW") if rank == 2 else None
    out = ctx.empty((*x.shape[:2], *grid.shape[1:-1]), x.dtype, layout, name="out")

    def compute(x: Array, grid: Array, out: Array) -> None:
        for image, points, result in zip(x, grid, out, strict=True):
            values = sample_grid(image, points.reshape(-1, rank), mode, padding_mode, align_corners)
            result[...] = values.reshape(result.shape)

    if out.size:
        taps = TAPS[mode] ** rank
        rows_read = out.size * taps // TAPS[mode]  # each costs a line at most
        coverage = min(1, rows_read * ctx.spec.gm.line / x.nbytes)
        ctx.submit(
            "grid_sample",
            reads={"x": replace(x.region(), coverage=coverage), "grid": grid},
            writes={"out": out},
            work=Streaming(out.size, x.dtype, _POSITION_OPS * rank + 2 * taps - 1),
            compute=compute,
            elementwise=False,
        )
    return out
