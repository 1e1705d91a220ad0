"""`conv2d`: any 2-D convolution, with its bias, residual and activation, in one launch."""

from collections.abc import Sequence
from functools import partial

from xpusim.devices import Context
from xpusim.kernels.dispatch import register
from xpusim.kernels.enforce import conv_window, enforce, enforce_like, enforce_rank, image_layout
from xpusim.kernels.ops.general import EVERYWHERE, FACTORS, windowed
from xpusim.kernels.ops.products import Epilogue, checked_activation, submit_product, sum_type
from xpusim.memory import Region, Tensor
from xpusim.memory.layouts import to_channels_first, to_channels_last
from xpusim.numerics.convolution import convolve_nchw, convolve_nhwc
from xpusim.sim import Convolution


@register("conv2d", EVERYWHERE, dtypes=FACTORS, aliases=["depthwise_conv2d"])
def conv2d(
    ctx: Context,
    x: Tensor,
    filter: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    *,
    strides: Sequence[int] = (1, 1),
    paddings: Sequence[int] = (0, 0),
    dilations: Sequence[int] = (1, 1),
    groups: int = 1,
    data_format: str = "NCHW",
    activation: str = "identity",
    activation_params: Sequence[float] = (),
    tf32: bool = False,
) -> Tensor:
    """activation(conv(x, filter) + bias + residual). int8 gives int32.

    The filter is [oc, ic / groups, kh, kw] for NCHW and [oc, kh, kw, ic / groups] for NHWC.
    Paddings are [top, bottom, left, right] or [height, width].
    """
    layout = image_layout(x, data_format)
    last = layout.channels_last
    enforce_rank("filter", filter, "oc, kh, kw, ic/groups" if last else "oc, ic/groups, kh, kw")
    batch, channels, height, width = to_channels_first(x.shape) if last else x.shape
    filters, _, kh, kw = to_channels_first(filter.shape) if last else filter.shape
    enforce(
        groups > 0 and channels % groups == 0 and filters % groups == 0,
        f"groups must be positive and divide both the {channels} channels of x, as {layout}, and "
        f"the {filters} filters; {groups} does not.",
    )
    stored = to_channels_last if last else tuple
    why = f"x, as {layout}, has {channels} channels, and groups is {groups}"
    enforce_like("filter", filter, x.dtype, stored((filters, channels // groups, kh, kw)), why)
    window, size = conv_window((height, width), (kh, kw), strides, paddings, dilations)
    shape, dtype = stored((batch, filters, *size)), sum_type(x.dtype)
    enforce_like("bias", bias, dtype, (filters,), "one for each filter")
    enforce_like("residual", residual, dtype, shape, "the output's")
    epilogue = Epilogue(
        Region(bias.buffer, stored((1, filters, 1, 1))) if bias else None,
        Region(residual.buffer, shape, None, layout) if residual else None,
        checked_activation(activation, activation_params, x.dtype),
        activation_params,
    )

    out = ctx.empty(shape, dtype, layout, name="out")
    dense = max(*strides, *dilations) == 1
    work = Convolution(
        batch,
        channels,
        filters,
        *size,
        kh,
        kw,
        x.dtype,
        groups=groups,
        dense=dense,
        channels_last=last,
        tf32=tf32,
        stride=max(strides),
        dilation=max(dilations),
    )
    contract = partial(convolve_nhwc if last else convolve_nchw, window=window, groups=groups)
    image, weights = windowed(ctx, x, layout, window), filter.region()
    submit_product(
        ctx, "conv2d", work, contract, image, weights, out.region(), epilogue, b_is_weight=True
    )
    return out
