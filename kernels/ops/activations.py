"""Elementwise operators of one tensor."""

from collections.abc import Sequence
from typing import Protocol

from xpusim.devices import Context
from xpusim.devices.vendor import functors
from xpusim.kernels.dispatch import register
from xpusim.kernels.ops.general import EVERYWHERE, FLOATS, NUMBERS, result_like
from xpusim.memory import DType, Tensor


class Unary(Protocol):
    def __call__(self, ctx: Context, /, x: Tensor) -> Tensor: ...


def _activate(ctx: Context, name: str, x: Tensor, *parameters: float) -> Tensor:
    out = result_like(ctx, x)
    if out.size:
        functors.activate(ctx, name, x.region(), out.region(), parameters)
    return out


def _unary(name: str, summary: str, *aliases: str, dtypes: Sequence[DType] = FLOATS) -> Unary:
    def kernel(ctx: Context, x: Tensor) -> Tensor:
        return _activate(ctx, name, x)

    kernel.__name__, kernel.__qualname__, kernel.__doc__ = name, name, summary
    return register(name, EVERYWHERE, dtypes=dtypes, aliases=aliases)(kernel)


relu = _unary("relu", "max(x, 0).", dtypes=NUMBERS)
relu6 = _unary("relu6", "x clamped to [0, 6].")
sigmoid = _unary("sigmoid", "1 / (1 + exp(-x)).")
silu = _unary("silu", "x * sigmoid(x).", "swish")
hardswish = _unary("hardswish", "x * relu6(x + 3) / 6.")
tanh = _unary("tanh", "The hyperbolic tangent.")
exp = _unary("exp", "e to the power x.")
sqrt = _unary("sqrt", "The square root.")
erf = _unary("erf", "The error function.")


@register("gelu", EVERYWHERE, dtypes=FLOATS)
def gelu(ctx: Context, x: Tensor, *, approximate: bool = False) -> Tensor:
    """x times the normal distribution function of x: by erf, or by tanh if `approximate`."""
    return _activate(ctx, "gelu_tanh" if approximate else "gelu", x)


@register("leaky_relu", EVERYWHERE, dtypes=FLOATS)
def leaky_relu(ctx: Context, x: Tensor, *, negative_slope: float = 0.01) -> Tensor:
    """x, times the slope where it is negative."""
    return _activate(ctx, "leaky_relu", x, negative_slope)


@register("hardsigmoid", EVERYWHERE, dtypes=FLOATS)
def hardsigmoid(ctx: Context, x: Tensor, *, slope: float = 1 / 6, offset: float = 0.5) -> Tensor:
    """slope * x + offset, clamped to [0, 1]."""
    return _activate(ctx, "hardsigmoid", x, slope, offset)
