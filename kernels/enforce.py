"""Argument checks that operators share. Each raises InvalidArgument."""

from collections.abc import Sequence

from xpusim.devices import InvalidArgument
from xpusim.kernels.registry import conversion_hint
from xpusim.memory import DType, Layout, Tensor
from xpusim.memory.layouts import as_layout
from xpusim.numerics.arithmetic import broadcast_shape
from xpusim.numerics.arrays import Shape
from xpusim.numerics.windows import Window, four_pads

_INT_MAX = 2**31 - 1


def enforce(condition: object, message: str) -> None:
    if not condition:
        raise InvalidArgument(message)


def enforce_rank(name: str, tensor: Tensor, axes: str) -> None:
    """`axes` names the dimensions, as in "N, C, H, W"."""
    rank = axes.count(",") + 1
    enforce(
        tensor.ndim == rank, f"{name} must have rank {rank}, [{axes}], not {list(tensor.shape)}."
    )


def enforce_like(
    name: str,
    tensor: Tensor | None,
    dtype: DType,
    shape: Sequence[int] | None = None,
    why: str = "",
) -> None:
    """An input, if it is given, has this type and shape; `why` says where the shape comes from."""
    if tensor is None:
        return
    if tensor.dtype != dtype:
        raise InvalidArgument(
            f"{name} must be {dtype}, not {tensor.dtype}. {conversion_hint(name, dtype)}"
        )
    if shape is not None and tensor.shape != tuple(shape):
        raise InvalidArgument(
            f"{name} must have shape {list(shape)} ({why}), not {list(tensor.shape)}."
        )


def checked_axis(name: str, axis: int, x: Tensor) -> int:
    """An axis counted from the front. As in Paddle, a 0-d tensor has the axes 0 and -1."""
    rank = max(1, x.ndim)
    enforce(
        -rank <= axis < rank,
        f"{name} {axis} is outside x, {list(x.shape)}; give one from {-rank} to {rank - 1}.",
    )
    return axis % rank


def checked_broadcast(what: str, x: Shape, y: Shape) -> Shape:
    shape = broadcast_shape(x, y)
    if shape is None:
        raise InvalidArgument(
            f"{what}, {list(x)} and {list(y)}, do not broadcast: counted from the right, each "
            "pair of dimensions must be equal or include a 1."
        )
    return shape


def image_layout(x: Tensor, data_format: str) -> Layout:
    """The layout that `data_format` names, which a layout stated on the image must agree with."""
    layout = as_layout(data_format)
    enforce(
        layout in (Layout.NCHW, Layout.NHWC),
        f"data_format must be NCHW or NHWC, not {data_format}.",
    )
    enforce_rank("x", x, ", ".join(layout.name))
    enforce(
        x.format in (None, layout),
        f"x is {x.layout}, but data_format is {layout}; set data_format={x.layout}, or convert x "
        "with transfer_layout.",
    )
    return layout


def checked_window(
    kernel: Sequence[int], strides: Sequence[int], pads: Sequence[int], dilations: Sequence[int]
) -> Window:
    """`pads` are (height, width) or (top, bottom, left, right)."""
    for name, pair in (("kernel_sizes", kernel), ("strides", strides), ("dilations", dilations)):
        enforce(
            len(pair) == 2 and min(pair) > 0 and max(pair) <= _INT_MAX,
            f"{name} must be two positive 32-bit integers, [height, width], not {list(pair)}.",
        )
    enforce(
        len(pads) in (2, 4) and max(map(abs, pads)) <= _INT_MAX,
        f"paddings must be two or four 32-bit integers, not {list(pads)}.",
    )
    return Window(kernel, strides, four_pads(pads), dilations)


def conv_window(
    image: Sequence[int],
    kernel: Sequence[int],
    strides: Sequence[int],
    paddings: Sequence[int],
    dilations: Sequence[int],
) -> tuple[Window, tuple[int, int]]:
    """A convolution's window and output size. As in Paddle, that size may be zero."""
    enforce(min(kernel) > 0, f"The filter's height and width must be positive, not {list(kernel)}.")
    window = checked_window(kernel, strides, paddings, dilations)
    enforce(min(paddings) >= 0, f"paddings must not be negative: {list(paddings)}.")
    height, width = window.output(*image)
    enforce(min(height, width) >= 0, too_small(image, window))
    return window, (height, width)


def too_small(image: Sequence[int], window: Window) -> str:
    return (
        f"A {list(window.kernel)} kernel with dilations {list(window.dilations)} does not fit the "
        f"padded {list(image)} image (the output would be {list(window.output(*image))}); use a "
        "smaller kernel or more padding."
    )
