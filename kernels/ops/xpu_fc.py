"""`xpu_fc`: a fully connected layer in int16, with its bias and activation."""

from math import prod

from xpusim.devices import XPUContext, enforce_success, xdnn
from xpusim.devices.vendor.xdnn.engine import ACTIVATION_CODES
from xpusim.kernels.dispatch import register
from xpusim.kernels.enforce import enforce, enforce_like, enforce_rank
from xpusim.kernels.ops.xpu_conv2d import quantize_filter
from xpusim.kernels.registry import Backend
from xpusim.memory import Tensor, float32, int16
from xpusim.numerics.activations import ACTIVATIONS

# It has no attribute for a parameter.
FC_ACTIVATIONS = [name for name in ACTIVATION_CODES if not ACTIVATIONS[name].defaults]


@register("xpu_fc", Backend.XPU, dtypes=[float32], outputs=["out", "out_max"])
def xpu_fc(
    ctx: XPUContext,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    x_max: Tensor | None = None,
    weight_max: Tensor | None = None,
    *,
    transpose_weight: bool = False,
    activation: str = "identity",
) -> tuple[Tensor, Tensor]:
    """activation(x @ weight + bias) in int16, and the max buffer of that output.

    The weight is [in, out], or [out, in] if transposed: float32, or int16 with its `weight_max`.
    """
    enforce_rank("weight", weight, "out, in" if transpose_weight else "in, out")
    k, n = weight.shape[::-1] if transpose_weight else weight.shape
    enforce(x.shape[-1:] == (k,), f"x, {list(x.shape)}, must end in the weight's {k} features.")
    enforce(x.size and n, "xpu_fc takes no empty tensor; use linear.")
    enforce(
        activation.lower() in FC_ACTIVATIONS,
        f"activation '{activation}' is not one of {', '.join(FC_ACTIVATIONS)}.",
    )
    enforce(weight.dtype is not int16 or weight_max, "An int16 weight needs its weight_max.")
    enforce_like("weight", weight, int16 if weight.dtype is int16 else float32)
    enforce_like("bias", bias, float32, (n,), "one for each output feature")
    floats = (ctx.spec.max_buffer_floats,)
    for name, maximum in (("x_max", x_max), ("weight_max", weight_max)):
        enforce_like(name, maximum, float32, floats, "the card's max buffer")

    if weight_max is None:
        weight, weight_max = quantize_filter(ctx, weight)
    out = ctx.empty((*x.shape[:-1], n), float32, name="out")
    out_max = ctx.empty(floats, float32, name="out_max")
    status = xdnn.fc(
        ctx,
        x,
        weight,
        out,
        prod(x.shape[:-1]),
        n,
        k,
        w_trans=transpose_weight,
        x_max=x_max,
        w_max=weight_max,
        y_max=out_max,
        bias=bias,
        act=ACTIVATION_CODES[activation.lower()],
    )
    enforce_success(status)
    return out, out_max
