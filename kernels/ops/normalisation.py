"""`softmax`, `layer_norm` and `rms_norm`: one launch that walks each row more than once."""

from collections.abc import Callable
from math import prod

import numpy as np

from xpusim.devices import Context
from xpusim.kernels.dispatch import register
from xpusim.kernels.enforce import checked_axis, enforce, enforce_like
from xpusim.kernels.ops.general import EVERYWHERE, FLOATS, result_like
from xpusim.memory import Region, Tensor, float32
from xpusim.numerics import rows
from xpusim.numerics.activations import EXP_OPS
from xpusim.numerics.arrays import Array, Shape
from xpusim.sim.work import Reduction, stride_along


@register("softmax", EVERYWHERE, dtypes=FLOATS)
def softmax(ctx: Context, x: Tensor, *, axis: int = -1) -> Tensor:
    """exp(x) over its sum along an axis."""
    return _softmax(ctx, "softmax", rows.softmax, x, axis)


@register("log_softmax", EVERYWHERE, dtypes=FLOATS)
def log_softmax(ctx: Context, x: Tensor, *, axis: int = -1) -> Tensor:
    """The logarithm of `softmax`, which stays finite where that underflows."""
    return _softmax(ctx, "log_softmax", rows.log_softmax, x, axis)


def _softmax(
    ctx: Context, name: str, formula: Callable[[Array, int], Array], x: Tensor, axis: int
) -> Tensor:
    axis, shape = checked_axis("axis", axis, x), x.shape or (1,)
    out = result_like(ctx, x)
    if out.size:
        ops = EXP_OPS + 4  # a max, a subtraction, a sum and a scaling
        ctx.submit(
            name,
            reads={"x": x},
            writes={"out": out},
            work=Reduction(
                x.size // shape[axis], shape[axis], x.dtype, ops, 3, stride_along(shape, axis)
            ),
            compute=lambda x, out: np.copyto(
                out, formula(x.reshape(shape), axis).reshape(out.shape), "unsafe"
            ),
        )
    return out


@register("layer_norm", EVERYWHERE, dtypes=FLOATS)
def layer_norm(
    ctx: Context,
    x: Tensor,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-5,
    begin_norm_axis: int = -1,
) -> Tensor:
    """(x - mean) / sqrt(variance + epsilon) * scale + bias, from `begin_norm_axis` on."""
    row = x.shape[checked_axis("begin_norm_axis", begin_norm_axis, x) :]
    return _normalise(ctx, "layer_norm", x, row, scale, bias, epsilon, centre=True)


@register("rms_norm", EVERYWHERE, dtypes=FLOATS)
def rms_norm(
    ctx: Context, x: Tensor, scale: Tensor | None = None, *, epsilon: float = 1e-6
) -> Tensor:
    """x / sqrt(mean(x * x) + epsilon) * scale, over the last axis."""
    return _normalise(ctx, "rms_norm", x, x.shape[-1:], scale, None, epsilon, centre=False)


def _normalise(
    ctx: Context,
    name: str,
    x: Tensor,
    row: Shape,
    scale: Tensor | None,
    bias: Tensor | None,
    epsilon: float,
    *,
    centre: bool,
) -> Tensor:
    enforce(epsilon >= 0, f"epsilon must not be negative: {epsilon}.")
    length = prod(row)
    gains = {
        "scale": per_column("scale", scale, x, row),
        "bias": per_column("bias", bias, x, row),
    }
    out = result_like(ctx, x)

    def compute(x: Array, scale: Array | None, bias: Array | None, out: Array) -> None:
        result = rows.normalise(x.reshape(-1, length), scale, bias, epsilon, centre=centre)
        out[...] = result.reshape(out.shape)

    if out.size:
        # A sum of squares and a scaling; a sum and a subtraction to centre; one for the gains.
        ops = 2 + 2 * centre + any(gains.values())
        work = Reduction(x.size // length, length, x.dtype, ops, passes=2)
        ctx.submit(name, reads={"x": x, **gains}, writes={"out": out}, work=work, compute=compute)
    return out


def per_column(name: str, tensor: Tensor | None, x: Tensor, row: Shape) -> Region | None:
    """As in Paddle, it may be flat, and float32 beside a 16-bit x."""
    if tensor is None:
        return None
    dtype = float32 if tensor.dtype == float32 and x.dtype.itemsize == 2 else x.dtype
    shape = (prod(row),) if tensor.ndim == 1 else row
    enforce_like(name, tensor, dtype, shape, "the normalised axes of x")
    return Region(tensor.buffer, (tensor.size,))
