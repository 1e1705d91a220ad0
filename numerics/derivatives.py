"""The derivatives of XDNN's functions of one and of two elements."""

from collections.abc import Callable
from math import pi, sqrt
from typing import NamedTuple

import numpy as np

from xpusim.numerics.activations import (
    ERF_OPS,
    EXP_OPS,
    SIGMOID_OPS,
    SINE_OPS,
    SOFTPLUS_OPS,
    SPECIAL_OPS,
    TANH_OPS,
)
from xpusim.numerics.arrays import Array
from xpusim.numerics.pointwise import FUNCTIONS, sigmoid, softplus


class Derivative(NamedTuple):
    """`slope(value, *parameters)` is dy/dx, from the value of x or, if `of` says so, of y."""

    of: str
    slope: Callable[..., Array]
    ops: int

    def chain(self, value: Array, dy: Array, *parameters: float) -> Array:
        slope = self.slope(value, *parameters)
        # Where it only lets dy through or not, a blocked infinity must not become NaN.
        return np.where(slope, dy, 0) if slope.dtype == bool else np.asarray(slope * dy)


def _swish(x: Array) -> Array:
    gate = sigmoid(x)
    return np.asarray(gate * (1 + x * (1 - gate)))


def _gelu(x: Array) -> Array:
    density = np.exp(-x * x / 2) / sqrt(2 * pi)
    return np.asarray(0.5 + 0.5 * FUNCTIONS["erf"](x * sqrt(0.5)) + x * density)


def _approximate_gelu(x: Array) -> Array:
    gate = np.tanh(sqrt(2 / pi) * x * (1 + 0.044715 * x * x))
    inner_slope = sqrt(2 / pi) * (1 + 3 * 0.044715 * x * x)
    return np.asarray(0.5 * (1 + gate + x * (1 - gate * gate) * inner_slope))


def _softplus(x: Array, beta: float, threshold: float) -> Array:
    return np.where(beta * x > threshold, 1, sigmoid(beta * x))


def _mish(x: Array, threshold: float) -> Array:
    gate = np.tanh(softplus(x, 1, threshold))
    return np.asarray(gate + x * (1 - gate * gate) * _softplus(x, 1, threshold))


def _selu(x: Array, scale: float, alpha: float) -> Array:
    return scale * np.where(x > 0, 1, alpha * np.exp(x))


DERIVATIVES = {
    "relu": Derivative("y", lambda y: y > 0, 1),
    "relu6": Derivative("y", lambda y: (y > 0) & (y < 6), 3),
    "sigmoid": Derivative("y", lambda y: y * (1 - y), 2),
    "tanh": Derivative("y", lambda y: 1 - y * y, 1),
    "exp": Derivative("y", lambda y: y, 0),
    "sqrt": Derivative("y", lambda y: 0.5 / y, 1 + SPECIAL_OPS),
    "rsqrt": Derivative("y", lambda y: -0.5 * y * y * y, 3),
    "reciprocal": Derivative("y", lambda y: -y * y, 1),
    "hard_sigmoid": Derivative("y", lambda y, slope: ((y > 0) & (y < 1)) * slope, 4),
    "abs": Derivative("x", np.sign, 3),
    "square": Derivative("x", lambda x: 2 * x, 1),
    "pow": Derivative("x", lambda x, p: p * x ** (p - 1) if p else 0 * x, 2 * EXP_OPS + 7),
    "sin": Derivative("x", np.cos, SINE_OPS),
    "cos": Derivative("x", lambda x: -np.sin(x), SINE_OPS),
    "tan": Derivative("x", lambda x: np.cos(x) ** -2, SINE_OPS + 1 + SPECIAL_OPS),
    "arcsin": Derivative("x", lambda x: (1 - x * x) ** -0.5, 1 + SPECIAL_OPS),
    "arccos": Derivative("x", lambda x: -((1 - x * x) ** -0.5), 1 + SPECIAL_OPS),
    "arctan": Derivative("x", lambda x: 1 / (1 + x * x), 1 + SPECIAL_OPS),
    "swish": Derivative("x", _swish, SIGMOID_OPS + 3),
    "hard_swish": Derivative("x", lambda x: np.where(x < 3, (x > -3) * (x / 3 + 0.5), 1), 5),
    "gelu": Derivative("x", _gelu, ERF_OPS + EXP_OPS + 5),
    "approximate_gelu": Derivative("x", _approximate_gelu, TANH_OPS + 10),
    "softsign": Derivative("x", lambda x: (1 + np.abs(x)) ** -2, 3 + SPECIAL_OPS),
    "softplus": Derivative("x", _softplus, SIGMOID_OPS + 3),
    "mish": Derivative("x", _mish, SOFTPLUS_OPS + TANH_OPS + SPECIAL_OPS + 5),
    "log_sigmoid": Derivative("x", lambda x: sigmoid(-x), SIGMOID_OPS),
    "tanh_shrink": Derivative("x", lambda x: np.tanh(x) ** 2, TANH_OPS + 1),
    "leaky_relu": Derivative("x", lambda x, alpha: np.where(x < 0, alpha, 1), 2),
    "elu": Derivative("x", lambda x, alpha: _selu(x, 1, alpha), EXP_OPS + 3),
    "selu": Derivative("x", _selu, EXP_OPS + 4),
    "celu": Derivative("x", lambda x, alpha: np.where(x > 0, 1, np.exp(x / alpha)), EXP_OPS + 3),
    "logit": Derivative(
        "x",
        lambda x, eps: np.where((x < eps) | (x > 1 - eps), 0, 1 / (x * (1 - x))),
        6 + SPECIAL_OPS,
    ),
    "shrink": Derivative("x", lambda x, limit: np.abs(x) > limit, 2),
    "threshold": Derivative("x", lambda x, limit: x > limit, 1),
    "hard_tanh": Derivative("x", lambda x, low, high: (x > low) & (x < high), 3),
    "clip": Derivative("x", lambda x, low, high: (x >= low) & (x <= high), 3),
}


class Partial(NamedTuple):
    """`chain(x, y, dz)` is the gradient of one operand. It `needs` only some of x and y."""

    needs: str
    chain: Callable[..., Array]
    ops: int


def _if_greater(a: Array, b: Array, dz: Array) -> Array:
    """A tie gives each operand half, as in Paddle."""
    half = dz / 2 if dz.dtype.kind == "f" else np.sign(dz) * (np.abs(dz) // 2)
    return np.where(a == b, half, np.where(a > b, dz, 0))


_PASSED = Partial("", lambda x, y, dz: dz, 0)
_IF_X_IS_GREATER = Partial("xy", _if_greater, 4)
_IF_Y_IS_GREATER = Partial("xy", lambda x, y, dz: _if_greater(y, x, dz), 4)
# With respect to x, and to y.
PARTIALS = {
    "add": (_PASSED, _PASSED),
    "sub": (_PASSED, Partial("", lambda x, y, dz: -dz, 1)),
    "mul": (Partial("y", lambda x, y, dz: dz * y, 1), Partial("x", lambda x, y, dz: dz * x, 1)),
    "div": (
        Partial("y", lambda x, y, dz: dz / y, 1 + SPECIAL_OPS),
        Partial("xy", lambda x, y, dz: -dz * (x / y) / y, 3 + SPECIAL_OPS),
    ),
    "max": (_IF_X_IS_GREATER, _IF_Y_IS_GREATER),
    "min": (_IF_Y_IS_GREATER, _IF_X_IS_GREATER),
}
