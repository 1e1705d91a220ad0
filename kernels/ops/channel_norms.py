"""`batch_norm` and `group_norm`: norms with a gain for each channel, each in one launch."""

from math import prod

import numpy as np

from xpusim.devices import Context
from xpusim.kernels.dispatch import register
from xpusim.kernels.enforce import enforce, image_layout
from xpusim.kernels.ops.general import EVERYWHERE, FLOATS, result_like
from xpusim.memory import Tensor
from xpusim.numerics import rows
from xpusim.numerics.arrays import Array
from xpusim.numerics.halves import widen
from xpusim.sim import Reduction, Streaming


@register("batch_norm", EVERYWHERE, dtypes=FLOATS)
def batch_norm(
    ctx: Context,
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-5,
    data_format: str = "NCHW",
) -> Tensor:
    """(x - mean) / sqrt(variance + epsilon) * scale + bias, with given values for each channel.

    x has any rank from 2. The channels are axis 1 for NCHW, and the last axis for NHWC.
    """
    parameters = {"mean": mean, "variance": variance, "scale": scale, "bias": bias}
    x, planes = _by_channel(x, data_format, epsilon, parameters)
    out = result_like(ctx, x)

    def compute(
        x: Array, mean: Array, variance: Array, scale: Array | None, bias: Array | None, out: Array
    ) -> None:
        gain = 1 / np.sqrt(variance.astype(np.float64) + epsilon)
        gain *= 1 if scale is None else widen(scale)
        shift = (0 if bias is None else widen(bias)) - gain * widen(mean)
        rows.scale_channels(x.reshape(planes), gain, shift, out.reshape(planes))

    if out.size:
        ctx.submit(
            "batch_norm",
            reads={"x": x, **parameters},
            writes={"out": out},
            work=Streaming(x.size, x.dtype, 2),
            compute=compute,
            elementwise=True,
        )
    return out


@register("group_norm", EVERYWHERE, dtypes=FLOATS)
def group_norm(
    ctx: Context,
    x: Tensor,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    groups: int = 1,
    epsilon: float = 1e-5,
    data_format: str = "NCHW",
) -> Tensor:
    """Each group of an image's channels brought to mean 0 and variance 1, then scaled by channel.

    With one group for each channel it is an instance norm. x is laid out as for `batch_norm`.
    """
    parameters = {"scale": scale, "bias": bias}
    x, planes = _by_channel(x, data_format, epsilon, parameters)
    batch, channels, last = x.shape[0], planes[1], data_format.upper() == "NHWC"
    enforce(
        groups > 0 and channels % groups == 0,
        f"groups must be positive and divide the {channels} channels of x; {groups} does not.",
    )
    out = result_like(ctx, x)

    def channels_first(x: Array) -> Array:
        return x.reshape(batch, -1, channels).mT if last else x.reshape(planes)

    def compute(x: Array, scale: Array | None, bias: Array | None, out: Array) -> None:
        by_group = channels_first(x).reshape(batch * groups, -1)
        unit = rows.normalise(by_group, None, None, epsilon, centre=True)
        gain = np.ones(channels) if scale is None else scale
        shift = np.zeros(channels) if bias is None else bias
        rows.scale_channels(unit.reshape(batch, channels, -1), gain, shift, channels_first(out))

    if out.size:
        work = Reduction(batch * groups, x.size // (batch * groups), x.dtype, 5, passes=2)
        reads = {"x": x, **parameters}
        ctx.submit("group_norm", reads=reads, writes={"out": out}, work=work, compute=compute)
    return out


def _by_channel(
    x: Tensor, data_format: str, epsilon: float, parameters: dict[str, Tensor | None]
) -> tuple[Tensor, tuple[int, int, int]]:
    """x, with its layout stated if it is an image, and its shape around the channels."""
    enforce(x.ndim >= 2, f"x must have a batch axis and a channel axis, not {list(x.shape)}.")
    enforce(epsilon >= 0, f"epsilon must not be negative: {epsilon}.")
    order = data_format.upper()
    enforce(order in ("NCHW", "NHWC"), f"data_format must be NCHW or NHWC, not {data_format}.")
    if x.ndim == 4:
        x = x.with_layout(image_layout(x, data_format))
    axis = x.ndim - 1 if order == "NHWC" else 1
    for name, tensor in parameters.items():
        if tensor is not None:
            enforce(
                tensor.dtype.is_float and tensor.shape == (x.shape[axis],),
                f"{name} must hold a float for each of the {x.shape[axis]} channels of x, as "
                f"{order}; it is {tensor.dtype}{list(tensor.shape)}.",
            )
    return x, (prod(x.shape[:axis]), x.shape[axis], prod(x.shape[axis + 1 :]))
