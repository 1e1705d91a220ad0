"""`pool2d` and `max_pool_with_index`: the max or the average of each window of an image."""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod

import numpy as np

from xpusim.devices import Context
from xpusim.kernels.dispatch import register
from xpusim.kernels.enforce import conv_window, enforce, image_layout, too_small
from xpusim.kernels.ops.general import EVERYWHERE, FLOATS, windowed
from xpusim.memory import Region, Tensor, int8, int64, uint8
from xpusim.memory.layouts import to_channels_first, to_channels_last
from xpusim.numerics import pooling
from xpusim.numerics.arrays import Array
from xpusim.numerics.windows import Window, output_size
from xpusim.sim import Reduction, Streaming


@register("pool2d", EVERYWHERE, dtypes=[*FLOATS, int8, uint8])
def pool2d(
    ctx: Context,
    x: Tensor,
    *,
    kernel_size: Sequence[int] = (),
    strides: Sequence[int] = (1, 1),
    paddings: Sequence[int] = (0, 0),
    dilations: Sequence[int] = (1, 1),
    pooling_type: str = "max",
    ceil_mode: bool = False,
    exclusive: bool = True,
    global_pooling: bool = False,
    adaptive: bool = False,
    data_format: str = "NCHW",
) -> Tensor:
    """The max or the average ("avg") of each window. An `exclusive` average leaves out padding.

    With `adaptive`, `kernel_size` is the size of the output; `global_pooling` makes that 1x1.
    Paddings are [top, bottom, left, right] or [height, width].
    """
    layout, kind = image_layout(x, data_format), pooling_type.lower()
    enforce(kind in ("max", "avg"), f"pooling_type must be max or avg, not {pooling_type}.")
    average, last = kind == "avg", layout.channels_last
    enforce(x.dtype.is_float or not average, f"An average needs floats; cast x from {x.dtype}.")
    batch, channels, *image = to_channels_first(x.shape) if last else x.shape
    size = (1, 1) if global_pooling else tuple(kernel_size)
    enforce(
        len(size) == 2 and min(size) > 0,
        f"kernel_size must be two positive integers, [height, width], not {list(size)}; or set "
        "global_pooling.",
    )
    pool: Callable[[Array], Array]
    work: Reduction | Streaming
    if global_pooling or adaptive:
        enforce(min(image) > 0, f"An empty {image} image has nothing to pool.")
        source = Region(x.buffer, x.shape, None, layout)
        pool = partial(pooling.adaptive_pool, size=size, average=average)
        length = prod(-(-pixels // outputs) for pixels, outputs in zip(image, size, strict=True))
        work = Reduction(
            batch * channels * prod(size), length, x.dtype, stride=channels if last else 1
        )
    else:
        window, size = conv_window(image, size, strides, paddings, dilations)
        size = window.ceiling_output(image) if ceil_mode else size
        enforce(min(size) > 0 or x.size == 0, too_small(image, window))
        source = windowed(ctx, x, layout, window)
        slide = partial(pooling.average_pool, exclusive=exclusive) if average else pooling.max_pool
        pool = partial(slide, window=window, size=size)
        work = Streaming(batch * channels * prod(size), x.dtype, prod(window.kernel) + average)

    shape = (batch, channels, *size)
    out = ctx.empty(to_channels_last(shape) if last else shape, x.dtype, layout, name="out")
    axes = (0, 3, 1, 2) if last else (0, 1, 2, 3)

    def compute(x: Array, out: Array) -> None:
        np.copyto(out.transpose(axes), pool(x.transpose(axes)), "unsafe")

    if out.size:
        reads, writes = {"x": source}, {"out": out}
        ctx.submit(f"{kind}_pool2d", reads=reads, writes=writes, work=work, compute=compute)
    return out


@register(
    "max_pool_with_index", EVERYWHERE, dtypes=[*FLOATS, int8, uint8], outputs=["out", "index"]
)
def max_pool_with_index(
    ctx: Context,
    x: Tensor,
    *,
    kernel_size: Sequence[int],
    strides: Sequence[int] = (),
    paddings: Sequence[int] = (),
    dilations: Sequence[int] = (),
    ceil_mode: bool = False,
    column_major: bool = False,
) -> tuple[Tensor, Tensor]:
    """The max of each window of x, [N, C, ...], and its int64 position in the flattened x.

    Paddings are before and after each axis in turn. `column_major` numbers each image's pixels
    with the first axis fastest.
    """
    rank, image = len(kernel_size), x.shape[2:]
    ones = (1,) * rank
    window = Window(kernel_size, strides or ones, paddings or (0, 0) * rank, dilations or ones)
    enforce(
        0
        < rank
        == len(image)
        == len(window.strides)
        == len(window.dilations)
        == len(window.pads) / 2
        and min(*kernel_size, *window.strides, *window.dilations) > 0 <= min(window.pads),
        f"For x, {list(x.shape)}, each axis after N and C needs a positive kernel size, stride and "
        "dilation, and two paddings that are not negative.",
    )
    layout = image_layout(x, "NCHW") if rank == 2 else None
    geometry = window.dilations, window.pads[::2], window.pads[1::2], window.strides
    size = tuple(map(output_size, image, kernel_size, *geometry))
    size = window.ceiling_output(image) if ceil_mode else size
    enforce(
        min(size) > 0, f"A {list(kernel_size)} kernel does not fit the padded {list(image)} image."
    )
    out = ctx.empty((*x.shape[:2], *size), x.dtype, layout, name="out")
    index = ctx.empty(out.shape, int64, layout, name="index")

    def compute(x: Array, out: Array, index: Array) -> None:
        out[...], index[...] = pooling.max_pool_with_index(x, window, size, column_major)

    if out.size:
        work = Streaming(out.size, x.dtype, 2 * prod(kernel_size))
        writes = {"out": out, "index": index}
        ctx.submit("max_pool_with_index", reads={"x": x}, writes=writes, work=work, compute=compute)
    return out, index
