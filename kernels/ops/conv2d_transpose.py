"""`conv2d_transpose`: a product whose epilogue adds each pixel's results into a window."""

from collections.abc import Sequence
from functools import partial

from xpusim.devices import Context
from xpusim.kernels.dispatch import register
from xpusim.kernels.enforce import checked_window, enforce, enforce_like, enforce_rank, image_layout
from xpusim.kernels.ops.general import EVERYWHERE, FLOATS
from xpusim.kernels.ops.products import Epilogue, checked_activation, submit_product
from xpusim.memory import Region, Tensor
from xpusim.numerics.convolution import spread_nchw
from xpusim.sim import Convolution


@register("conv2d_transpose", EVERYWHERE, dtypes=FLOATS, aliases=["depthwise_conv2d_transpose"])
def conv2d_transpose(
    ctx: Context,
    x: Tensor,
    filter: Tensor,
    bias: Tensor | None = None,
    *,
    strides: Sequence[int] = (1, 1),
    paddings: Sequence[int] = (0, 0),
    output_padding: Sequence[int] = (0, 0),
    dilations: Sequence[int] = (1, 1),
    groups: int = 1,
    activation: str = "identity",
    activation_params: Sequence[float] = (),
    tf32: bool = False,
) -> Tensor:
    """activation(transposed convolution + bias), NCHW, for a filter [ic, oc / groups, kh, kw].

    Paddings, [top, bottom, left, right] or [height, width], are cut from the output, and
    `output_padding` is added at its bottom and right.
    """
    layout = image_layout(x, "NCHW")
    enforce_rank("filter", filter, "ic, oc/groups, kh, kw")
    (batch, channels, *image), (_, per_group, kh, kw) = x.shape, filter.shape
    enforce(
        groups > 0 and channels % groups == 0,
        f"groups must be positive and divide the {channels} channels of x; {groups} does not.",
    )
    enforce_like("filter", filter, x.dtype, (channels, per_group, kh, kw), "ic is that of x")
    filters, window = per_group * groups, checked_window((kh, kw), strides, paddings, dilations)
    enforce_like("bias", bias, x.dtype, (filters,), "one for each output channel")
    enforce(
        len(output_padding) == 2 and min(*output_padding, *paddings) >= 0,
        f"paddings, {list(paddings)}, and output_padding, {list(output_padding)}, must not be "
        "negative, and output_padding must be [height, width].",
    )
    size = tuple(
        (image[i] - 1) * strides[i]
        + (dilations[i] * (window.kernel[i] - 1) + 1)
        + (output_padding[i] - sum(window.pads[2 * i : 2 * i + 2]))
        for i in range(2)
    )
    enforce(min(size) >= 0, f"The output would be {list(size)}; use less padding.")
    epilogue = Epilogue(
        Region(bias.buffer, (1, filters, 1, 1)) if bias else None,
        None,
        checked_activation(activation, activation_params, x.dtype),
        activation_params,
    )

    out = ctx.empty((batch, filters, *size), x.dtype, layout, name="out")
    work = Convolution(
        batch,
        channels,
        filters * kh * kw,
        image[0],
        image[1],
        1,
        1,
        x.dtype,
        groups=groups,
        tf32=tf32,
    )
    contract = partial(spread_nchw, window=window, groups=groups, size=size)
    operands = Region(x.buffer, x.shape, None, layout), filter.region(), out.region()
    submit_product(ctx, "conv2d_transpose", work, contract, *operands, epilogue, b_is_weight=True)
    return out
