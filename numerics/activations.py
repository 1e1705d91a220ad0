"""Functions of one element, with the lane operations that each takes on a device."""

from collections.abc import Callable, Sequence
from math import inf, pi, prod, sqrt
from typing import NamedTuple

import numpy as np

from xpusim.numerics.arrays import Array

# A reciprocal, root, exp2 or log2 comes from a special unit at a quarter of the lanes' rate.
SPECIAL_OPS = 4
EXP_OPS = 1 + SPECIAL_OPS
SIGMOID_OPS = EXP_OPS + 1 + SPECIAL_OPS
TANH_OPS = SIGMOID_OPS + 2
ERF_OPS = EXP_OPS + 11  # a polynomial of degree seven, a range test and the sign
LOG_OPS = 1 + SPECIAL_OPS
SINE_OPS = 3 + SPECIAL_OPS  # the angle is first brought within one turn
SOFTPLUS_OPS = EXP_OPS + LOG_OPS + 3
ARC_OPS = 12 + SPECIAL_OPS  # a root or a reciprocal narrows the range, for a polynomial
AREA_OPS = LOG_OPS + SPECIAL_OPS + 4  # an inverse hyperbolic function is the log of a root
SINH_OPS = EXP_OPS + SPECIAL_OPS + 2

QUICK_GELU_SCALE = 1.702
SELU_SCALE, SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


class Function(NamedTuple):
    """`formula(x, out, *parameters)` fills `out`, which may be x itself."""

    formula: Callable[..., object]
    ops: int
    defaults: tuple[float, ...] = ()

    def apply(self, x: Array, out: Array, parameters: Sequence[float] = ()) -> None:
        """Missing parameters take their defaults, and spare ones are ignored."""
        given = parameters[: len(self.defaults)]
        self.formula(x, out, *given, *self.defaults[len(given) :])

    def __call__(self, x: Array, *parameters: float) -> Array:
        out = np.empty_like(x)
        self.apply(x, out, parameters)
        return out


def _erf(x: Array, out: Array | None = None) -> Array:
    from scipy.special import erf  # takes longer to import than all of xpusim

    result: Array = erf(x, out=out)
    return result


def _relu(x: Array, out: Array) -> None:
    # NumPy compares with a plane of zeros over twice as fast as with one zero.
    plane = x.shape[-2:]
    is_worth_it = x.size > 2**12 and prod(plane) <= 2**16
    np.maximum(x, np.zeros(plane, x.dtype) if is_worth_it else 0, out=out)


def _gelu_tanh(x: Array, out: Array) -> None:
    inner = sqrt(2 / pi) * x * (1 + 0.044715 * x * x)
    np.multiply(x, 0.5 + 0.5 * np.tanh(inner), out=out)


def _selu(x: Array, out: Array, scale: float, alpha: float) -> None:
    np.multiply(np.where(x < 0, alpha * np.expm1(x), x), scale, out=out)


def _softplus(x: Array, out: Array | None = None) -> Array:
    result: Array = np.add(np.maximum(x, 0), np.log1p(np.exp(-np.abs(x))), out=out)
    return result


def _shrink(x: Array, out: Array, threshold: float, bias: float) -> None:
    shrunk = np.where(x < -threshold, x + bias, np.where(x > threshold, x - bias, 0))
    np.copyto(out, shrunk, "unsafe")


ACTIVATIONS = {
    "identity": Function(lambda x, out: None if x is out else np.copyto(out, x), 0),
    "relu": Function(_relu, 1),
    "relu6": Function(lambda x, out: np.clip(x, 0, 6, out=out), 2),
    "leaky_relu": Function(
        lambda x, out, slope: np.copyto(out, np.where(x < 0, x * slope, x)), 3, (0.01,)
    ),
    "hardsigmoid": Function(
        lambda x, out, slope, offset: np.clip(x * slope + offset, 0, 1, out=out), 3, (1 / 6, 0.5)
    ),
    "hardswish": Function(lambda x, out: np.multiply(x, np.clip(x / 6 + 0.5, 0, 1), out=out), 4),
    "sqrt": Function(np.sqrt, 1 + SPECIAL_OPS),
    "exp": Function(np.exp, EXP_OPS),
    "sigmoid": Function(lambda x, out: np.reciprocal(1 + np.exp(-x), out=out), SIGMOID_OPS),
    "silu": Function(lambda x, out: np.divide(x, 1 + np.exp(-x), out=out), SIGMOID_OPS + 1),
    "tanh": Function(np.tanh, TANH_OPS),
    "erf": Function(_erf, ERF_OPS),
    "gelu": Function(
        lambda x, out: np.multiply(x, 0.5 + 0.5 * _erf(x * sqrt(0.5)), out=out), ERF_OPS + 3
    ),
    "gelu_tanh": Function(_gelu_tanh, TANH_OPS + 5),
    "clip": Function(lambda x, out, low, high: np.clip(x, low, high, out=out), 2, (-inf, inf)),
    "elu": Function(lambda x, out, alpha: _selu(x, out, 1, alpha), EXP_OPS + 3, (1.0,)),
    "selu": Function(_selu, EXP_OPS + 4, (SELU_SCALE, SELU_ALPHA)),
    "softplus": Function(_softplus, SOFTPLUS_OPS),
    "mish": Function(
        lambda x, out: np.multiply(x, np.tanh(_softplus(x)), out=out), SOFTPLUS_OPS + TANH_OPS + 1
    ),
    "neg": Function(np.negative, 1),
    "abs": Function(np.abs, 1),
    "sign": Function(np.sign, 3),
    "square": Function(np.square, 1),
    "round": Function(np.rint, 1),
    "floor": Function(np.floor, 1),
    "ceil": Function(np.ceil, 1),
    "reciprocal": Function(np.reciprocal, SPECIAL_OPS),
    "log": Function(np.log, LOG_OPS),
    "sin": Function(np.sin, SINE_OPS),
    "cos": Function(np.cos, SINE_OPS),
    "tan": Function(np.tan, 2 * SINE_OPS + 2),
    "asin": Function(np.arcsin, ARC_OPS),
    "acos": Function(np.arccos, ARC_OPS),
    "atan": Function(np.arctan, ARC_OPS),
    "sinh": Function(np.sinh, SINH_OPS),
    "cosh": Function(np.cosh, SINH_OPS),
    "asinh": Function(np.arcsinh, AREA_OPS),
    "acosh": Function(np.arccosh, AREA_OPS),
    "atanh": Function(np.arctanh, AREA_OPS),
    "expm1": Function(np.expm1, EXP_OPS + 3),
    "log1p": Function(np.log1p, LOG_OPS + 3),
    "softsign": Function(lambda x, out: np.divide(x, 1 + np.abs(x), out=out), SPECIAL_OPS + 3),
    "celu": Function(
        lambda x, out, alpha: np.copyto(out, np.where(x < 0, alpha * np.expm1(x / alpha), x)),
        EXP_OPS + 4,
        (1.0,),
    ),
    "thresholded_relu": Function(
        lambda x, out, threshold: np.copyto(out, np.where(x > threshold, x, 0)), 2, (1.0,)
    ),
    "shrink": Function(_shrink, 5, (0.5, 0.0)),
    "quick_gelu": Function(
        lambda x, out, alpha: np.divide(x, 1 + np.exp(-alpha * x), out=out),
        SIGMOID_OPS + 2,
        (QUICK_GELU_SCALE,),
    ),
    "affine": Function(lambda x, out, a, b: np.add(a * x, b, out=out), 1, (1.0, 0.0)),
    "scaled_tanh": Function(
        lambda x, out, a, b: np.multiply(np.tanh(b * x), a, out=out), TANH_OPS + 2, (1.0, 1.0)
    ),
}
_VENDOR_NAMES = {"swish": "silu", "hard_swish": "hardswish", "hard_sigmoid": "hardsigmoid"}
# These give truth values or bits, so no epilogue can take them.
UNARY_LOGIC = {
    "isnan": Function(np.isnan, 1),
    "isinf": Function(np.isinf, 2),
    "logical_not": Function(np.logical_not, 1),
    "bitwise_not": Function(np.invert, 1),
}


def canonical_name(name: str) -> str:
    """An activation's key in `ACTIVATIONS`, for a name that may be CUTLASS's or XDNN's."""
    return _VENDOR_NAMES.get(name, name)


def apply_epilogue(
    total: Array,
    bias: Array | None,
    residual: Array | None,
    activation: str,
    parameters: Sequence[float],
    out: Array | None = None,
) -> Array:
    """Add the bias and the residual to the sums, then activate them, in place or into `out`."""
    for addend in (bias, residual):
        if addend is not None:
            total += addend.astype(total.dtype, copy=False)
    result = out if out is not None and out.dtype == total.dtype else total
    ACTIVATIONS[activation].apply(total, result, parameters)
    if out is not None and result is not out:
        out[...] = result
    return result
