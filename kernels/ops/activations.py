"""Elementwise operators of one tensor."""

from collections.abc import Sequence
from math import inf, isnan
from typing import Protocol

import numpy as np

from xpusim.devices import Context
from xpusim.devices.vendor import functors
from xpusim.kernels.dispatch import register
from xpusim.kernels.enforce import enforce
from xpusim.kernels.ops.general import EVERYWHERE, FLOATS, NUMBERS, result_like
from xpusim.kernels.registry import reads_views
from xpusim.memory import DType, Tensor
from xpusim.numerics.activations import QUICK_GELU_SCALE, SELU_ALPHA, SELU_SCALE


class Unary(Protocol):
    def __call__(self, ctx: Context, /, x: Tensor) -> Tensor: ...


def _activate(
    ctx: Context, name: str, x: Tensor, *parameters: float, result: DType | None = None
) -> Tensor:
    out = result_like(ctx, x, result)
    if out.size:
        functors.activate(ctx, name, x.region(), out.region(), parameters)
    return out


def unary(
    name: str,
    summary: str,
    *aliases: str,
    dtypes: Sequence[DType] = FLOATS,
    result: DType | None = None,
) -> Unary:
    """Register a function from the tables. `result` is its type, if not that of x."""

    @reads_views("x")
    def kernel(ctx: Context, x: Tensor) -> Tensor:
        return _activate(ctx, name, x, result=result)

    kernel.__name__, kernel.__qualname__, kernel.__doc__ = name, name, summary
    return register(name, EVERYWHERE, dtypes=dtypes, aliases=aliases)(kernel)


relu = unary("relu", "max(x, 0).", dtypes=NUMBERS)
relu6 = unary("relu6", "x clamped to [0, 6].")
sigmoid = unary("sigmoid", "1 / (1 + exp(-x)).")
silu = unary("silu", "x * sigmoid(x).", "swish")
hardswish = unary("hardswish", "x * relu6(x + 3) / 6.")
tanh = unary("tanh", "The hyperbolic tangent.")
exp = unary("exp", "e to the power x.")
sqrt = unary("sqrt", "The square root.")
erf = unary("erf", "The error function.")
unary("softplus", "log(1 + exp(x)).")
unary("mish", "x * tanh(softplus(x)).")
unary("neg", "-x.", dtypes=NUMBERS)
unary("abs", "The magnitude.", dtypes=NUMBERS)
unary("sign", "-1, 0 or 1.", dtypes=NUMBERS)
unary("square", "x * x.", dtypes=NUMBERS)
unary("round", "The nearest whole number, or the even one of two.")
unary("floor", "x rounded down.")
unary("ceil", "x rounded up.")
unary("reciprocal", "1 / x.")
unary("log", "The natural logarithm.")
unary("sin", "The sine.")
unary("cos", "The cosine.")
unary("tan", "The tangent.")
unary("asin", "The inverse sine.")
unary("acos", "The inverse cosine.")
unary("atan", "The inverse tangent.")
unary("sinh", "The hyperbolic sine.")
unary("cosh", "The hyperbolic cosine.")
unary("asinh", "The inverse hyperbolic sine.")
unary("acosh", "The inverse hyperbolic cosine.")
unary("atanh", "The inverse hyperbolic tangent.")
unary("expm1", "exp(x) - 1, which keeps its digits near 0.")
unary("log1p", "log(1 + x), which keeps its digits near 0.")
unary("softsign", "x / (1 + abs(x)).")


@register("gelu", EVERYWHERE, dtypes=FLOATS)
@reads_views("x")
def gelu(ctx: Context, x: Tensor, *, approximate: bool = False) -> Tensor:
    """x times the normal distribution function of x: by erf, or by tanh if `approximate`."""
    return _activate(ctx, "gelu_tanh" if approximate else "gelu", x)


@register("leaky_relu", EVERYWHERE, dtypes=FLOATS)
@reads_views("x")
def leaky_relu(ctx: Context, x: Tensor, *, negative_slope: float = 0.01) -> Tensor:
    """x, times the slope where it is negative."""
    return _activate(ctx, "leaky_relu", x, negative_slope)


@register("hardsigmoid", EVERYWHERE, dtypes=FLOATS)
@reads_views("x")
def hardsigmoid(ctx: Context, x: Tensor, *, slope: float = 1 / 6, offset: float = 0.5) -> Tensor:
    """slope * x + offset, clamped to [0, 1]."""
    return _activate(ctx, "hardsigmoid", x, slope, offset)


@register("elu", EVERYWHERE, dtypes=FLOATS)
@reads_views("x")
def elu(ctx: Context, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    """x, or alpha * (exp(x) - 1) where it is negative."""
    return _activate(ctx, "elu", x, alpha)


@register("selu", EVERYWHERE, dtypes=FLOATS)
@reads_views("x")
def selu(
    ctx: Context, x: Tensor, *, scale: float = SELU_SCALE, alpha: float = SELU_ALPHA
) -> Tensor:
    """scale * elu(x, alpha)."""
    return _activate(ctx, "selu", x, scale, alpha)


@register("celu", EVERYWHERE, dtypes=FLOATS)
@reads_views("x")
def celu(ctx: Context, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    """x, or alpha * (exp(x / alpha) - 1) where it is negative."""
    enforce(alpha, "alpha is a divisor, so it must not be 0.")
    return _activate(ctx, "celu", x, alpha)


@register("quick_gelu", EVERYWHERE, dtypes=FLOATS)
@reads_views("x")
def quick_gelu(ctx: Context, x: Tensor, *, alpha: float = QUICK_GELU_SCALE) -> Tensor:
    """x * sigmoid(alpha * x)."""
    return _activate(ctx, "quick_gelu", x, alpha)


@register("thresholded_relu", EVERYWHERE, dtypes=FLOATS)
@reads_views("x")
def thresholded_relu(ctx: Context, x: Tensor, *, threshold: float = 1.0) -> Tensor:
    """x where it is over the threshold, and 0 elsewhere."""
    return _activate(ctx, "thresholded_relu", x, threshold)


@register("shrink", EVERYWHERE, dtypes=NUMBERS)
@reads_views("x")
def shrink(ctx: Context, x: Tensor, *, threshold: float = 0.5, bias: float = 0.0) -> Tensor:
    """x moved toward 0 by `bias` where its magnitude is over the threshold, and 0 elsewhere."""
    return _activate(ctx, "shrink", x, threshold, bias)


@register("clip", EVERYWHERE, dtypes=NUMBERS)
@reads_views("x")
def clip(ctx: Context, x: Tensor, *, min: int | float = -inf, max: int | float = inf) -> Tensor:
    """x raised to `min`, then lowered to `max`."""
    return _activate(ctx, "clip", x, _bound(min, x.dtype), _bound(max, x.dtype))


def _bound(value: float, dtype: DType) -> float:
    if dtype.is_float:
        return float(value)
    enforce(not isnan(value), f"{dtype} cannot be clipped to NaN; give a number.")
    limits = np.iinfo(dtype.numpy)
    return int(min(max(value, limits.min), limits.max))
