"""`xpu_conv2d`: Paddle Lite's fused int16 convolution."""

from collections.abc import Sequence

from xpusim.devices import XPUContext, enforce_success, xdnn
from xpusim.devices.vendor.xdnn.int16 import UNSET
from xpusim.kernels.dispatch import register
from xpusim.kernels.enforce import conv_window, enforce, enforce_like, enforce_rank
from xpusim.kernels.registry import Backend
from xpusim.memory import Layout, Tensor, float32, int16

_ACTIVATIONS = {"linear": xdnn.Activation.LINEAR, "relu": xdnn.Activation.RELU}
_ACTIVATIONS |= {str(code.value): code for code in xdnn.Activation}


def quantize_filter(ctx: XPUContext, filter: Tensor) -> tuple[Tensor, Tensor]:
    """Quantise a float32 filter ahead of time. Gives the int16 filter and its max buffer."""
    enforce_like("filter", filter, float32)
    with ctx.preparing():
        filter_max = _max_buffer(ctx, filter, "filter_max")
        quantised = ctx.empty(filter.shape, int16, name="filter_int16")
        if filter.size:
            enforce_success(xdnn.quantization(ctx, filter, quantised, filter.size, filter_max))
    return quantised, filter_max


@register(
    "xpu_conv2d",
    Backend.XPU,
    dtypes=[float32],
    layout=Layout.NCHW,
    outputs=["output", "output_max"],
    aliases=["__xpu__conv2d"],
)
def xpu_conv2d(
    ctx: XPUContext,
    input: Tensor,
    filter: Tensor,
    bias: Tensor | None = None,
    branch: Tensor | None = None,
    input_max: Tensor | None = None,
    filter_max: Tensor | None = None,
    *,
    strides: Sequence[int] = (1, 1),
    paddings: Sequence[int] = (0, 0),
    dilations: Sequence[int] = (1, 1),
    groups: int = 1,
    act_type: str = "linear",
    act_param: float = UNSET,
    filter_type: str = "int16",
) -> tuple[Tensor, Tensor]:
    """act(conv(input, filter) + bias + branch) in int16, and the max buffer of that output.

    The filter is [oc, ic, kh, kw]: float32, or int16 with its `filter_max`. Passing one conv's
    `output_max` as the next one's `input_max` saves a pass over the input. Paddings are
    [top, bottom, left, right] or [height, width].
    """
    enforce_rank("input", input, "N, C, H, W")
    enforce_rank("filter", filter, "oc, ic, kh, kw")
    enforce(groups == 1, f"groups must be 1, not {groups}.")
    enforce(filter_type == "int16", f"filter_type must be int16, not {filter_type}.")
    enforce(
        act_type.lower() in _ACTIVATIONS,
        f"act_type '{act_type}' is not linear or relu; give others by XDNN's number for them.",
    )
    (n, c, h, w), (f, _, kh, kw) = input.shape, filter.shape
    window, (oh, ow) = conv_window((h, w), (kh, kw), strides, paddings, dilations)
    is_quantised = filter.dtype == int16
    why = f"input, as NCHW, has {c} channels"
    enforce_like("filter", filter, int16 if is_quantised else float32, (f, c, kh, kw), why)
    enforce(
        is_quantised == (filter_max is not None),
        "An int16 filter needs its filter_max, and a float32 filter takes none.",
    )
    enforce_like("bias", bias, float32, (f,), "one for each filter")
    enforce_like("branch", branch, float32, (n, f, oh, ow), "the output's")
    input_max = _full_length(ctx, input_max, "input_max")
    filter_max = _full_length(ctx, filter_max, "filter_max")

    output = ctx.empty((n, f, oh, ow), float32, Layout.NCHW, name="output")
    if output.size == 0:
        return output, _max_buffer(ctx, output, "output_max")
    if filter_max is None:
        filter, filter_max = quantize_filter(ctx, filter)
    if input.size == 0:
        # XDNN takes no empty tensor. A 1x1 convolution of zeros leaves the same bias and branch.
        input, filter = ctx.empty((n, 1, oh, ow), name="zeros"), ctx.empty((f, 1, 1, 1), int16)
        for zeros in (input, filter):
            enforce_success(xdnn.constant(ctx, zeros, zeros.size, 0))
        window, _ = conv_window((oh, ow), (1, 1), (1, 1), (0, 0), (1, 1))
    output_max = ctx.empty(ctx.spec.max_buffer_floats, float32, name="output_max")
    n, c, h, w = input.shape
    status = xdnn.conv2d_forward_int16(
        ctx,
        input,
        filter,
        output,
        n,
        c,
        h,
        w,
        f,
        window.kernel,
        window.strides,
        window.pads,
        window.dilations,
        groups,
        x_max=input_max,
        filter_max=filter_max,
        y_max=output_max,
        bias=bias,
        branch=branch,
        act=_ACTIVATIONS[act_type.lower()],
        act_param=act_param,
    )
    enforce_success(status)
    return output, output_max


def _max_buffer(ctx: XPUContext, tensor: Tensor, name: str) -> Tensor:
    maximum = ctx.empty(ctx.spec.max_buffer_floats, float32, name=name)
    if tensor.size:
        enforce_success(xdnn.findmax(ctx, tensor, maximum, tensor.size))
    else:
        enforce_success(xdnn.constant(ctx, maximum, maximum.size, 0))
    return maximum


def _full_length(ctx: XPUContext, maximum: Tensor | None, name: str) -> Tensor | None:
    """A max buffer of this generation's length, from one that may have been made for another."""
    if maximum is None:
        return None
    enforce_like(name, maximum, float32)
    enforce(maximum.size > 0, f"{name} is empty; leave it out, or give at least one value.")
    wanted = ctx.spec.max_buffer_floats
    if maximum.size == wanted:
        return maximum
    ctx.note(f"xpu_conv2d: '{name}' was resized from {maximum.size} to the card's {wanted} floats.")
    return _max_buffer(ctx, maximum, name)
