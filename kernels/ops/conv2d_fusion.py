"""`conv2d_fusion` on the GPU: convolution, bias, residual and activation in one launch."""

from collections.abc import Sequence

from xpusim.devices import GPUContext, cuda, cutlass, enforce_success
from xpusim.kernels.dispatch import register
from xpusim.kernels.enforce import conv_window, enforce, enforce_like, enforce_rank
from xpusim.kernels.registry import Backend
from xpusim.memory import Layout, Tensor, float16, float32
from xpusim.memory.layouts import as_layout

CUTLASS_BY_ACTIVATION = {
    "relu": cutlass.conv2d_bias_relu,
    "swish": cutlass.conv2d_bias_silu,
    "identity": cutlass.conv2d_bias,
    "leaky_relu": cutlass.conv2d_bias_leaky_relu,
}


@register(
    "conv2d_fusion",
    Backend.GPU,
    dtypes=[float16, float32],
    layout=Layout.NHWC,
    outputs=["output"],
    aliases=["conv2d_fusion_cutlass"],
)
def conv2d_fusion(
    ctx: GPUContext,
    x: Tensor,
    filter: Tensor,
    bias: Tensor,
    residual: Tensor | None = None,
    *,
    strides: Sequence[int] = (1, 1),
    paddings: Sequence[int] = (0, 0),
    padding_algorithm: str = "EXPLICIT",
    groups: int = 1,
    dilations: Sequence[int] = (1, 1),
    data_format: str = "NHWC",
    activation: str = "relu",
    fuse_alpha: float = 0.0,
    tf32: bool = False,
) -> Tensor:
    """activation(conv(x, filter) + bias + residual), for NHWC x and an [oc, kh, kw, ic] filter.

    Paddings are [top, bottom, left, right] or [height, width].
    """
    enforce(
        as_layout(data_format) is Layout.NHWC,
        f"data_format must be NHWC, not {data_format}. For an NCHW input state its layout "
        "instead (--layout x=NCHW), and it is converted.",
    )
    enforce_rank("x", x, "N, H, W, C")
    enforce_rank("filter", filter, "oc, kh, kw, ic")
    enforce(groups == 1, f"groups must be 1, not {groups}.")
    enforce(
        padding_algorithm.upper() == "EXPLICIT",
        f"padding_algorithm must be EXPLICIT, not {padding_algorithm}; give the paddings.",
    )
    (batch, ih, iw, ic), (oc, kh, kw, _) = x.shape, filter.shape
    window, (oh, ow) = conv_window((ih, iw), (kh, kw), strides, paddings, dilations)
    enforce_like("filter", filter, x.dtype, (oc, kh, kw, ic), f"x, as NHWC, has {ic} channels")
    enforce_like("bias", bias, x.dtype, (oc,), "one for each filter")
    enforce_like("residual", residual, x.dtype, (batch, oh, ow, oc), "the output's")
    activation = activation.lower()
    if residual is not None:
        enforce(
            activation == "relu", f"With a residual the activation must be relu, not {activation}."
        )
        fused = cutlass.conv2d_bias_add_relu
    else:
        known = ", ".join(CUTLASS_BY_ACTIVATION)
        enforce(
            activation in CUTLASS_BY_ACTIVATION,
            f"activation '{activation}' is not one of {known}.",
        )
        fused = CUTLASS_BY_ACTIVATION[activation]

    output = ctx.empty((batch, oh, ow, oc), x.dtype, Layout.NHWC, name="output")
    if output.size == 0:
        return output
    params = cutlass.ConvParams(
        input=x,
        weight=filter,
        bias=bias,
        residual=residual,
        output=output,
        batch=batch,
        ic=ic,
        ih=ih,
        iw=iw,
        oc=oc,
        kh=kh,
        kw=kw,
        pads=window.pads,
        strides=strides,
        dilations=dilations,
        alpha=fuse_alpha,
        tf32=tf32,
    )
    status = fused(ctx, params)
    if status != 0:
        ctx.note(
            f"conv2d_fusion took the general, slower path: CUTLASS refused with status "
            f"{status.code.value} ({status.code.name}), as {status.reason}."
        )
        enforce_success(cuda.conv2d_general(ctx, params, activation))
    return output
