"""XDNN's functions of one element, by its names. Those that operators have are shared with them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from xpusim.numerics.activations import (
    ACTIVATIONS,
    AREA_OPS,
    ERF_OPS,
    LOG_OPS,
    QUICK_GELU_SCALE,
    SIGMOID_OPS,
    SINH_OPS,
    SOFTPLUS_OPS,
    SPECIAL_OPS,
    TANH_OPS,
    Function,
)
from xpusim.numerics.arrays import Array

sigmoid = ACTIVATIONS["sigmoid"]


def _returning(formula: Callable[..., Any], ops: int, *defaults: float) -> Function:
    return Function(
        lambda x, out, *given: np.copyto(out, formula(x, *given), "unsafe"), ops, defaults
    )


def softplus(x: Array, beta: float = 1, threshold: float = np.inf) -> Array:
    return np.where(beta * x > threshold, x, ACTIVATIONS["softplus"](beta * x) / beta)


def _logit(x: Array, eps: float) -> Array:
    p = np.clip(x, eps, 1 - eps) if eps else x
    return np.asarray(np.log(p / (1 - p)))


def _erfinv(x: Array) -> Array:
    from scipy.special import erfinv  # takes longer to import than all of xpusim

    return np.asarray(erfinv(x))


def _round(x: Array, decimals: int) -> Array:
    return np.round(x.astype(np.float64) if decimals else x, decimals)


FUNCTIONS = ACTIVATIONS | {
    "linear": ACTIVATIONS["identity"],
    "swish": ACTIVATIONS["silu"],
    "hard_swish": ACTIVATIONS["hardswish"],
    "hard_sigmoid": ACTIVATIONS["hardsigmoid"],
    "approximate_gelu": ACTIVATIONS["gelu_tanh"],
    "hard_tanh": ACTIVATIONS["clip"],
    "round": _returning(_round, 3, 0),
    "rsqrt": _returning(lambda x: 1 / np.sqrt(x), SPECIAL_OPS),
    "exp2": Function(np.exp2, SPECIAL_OPS),
    "erfinv": _returning(_erfinv, LOG_OPS + ERF_OPS),
    "arcsin": ACTIVATIONS["asin"],
    "arccos": ACTIVATIONS["acos"],
    "arctan": ACTIVATIONS["atan"],
    "coth": _returning(lambda x: 1 / np.tanh(x), TANH_OPS),
    "sech": _returning(lambda x: 1 / np.cosh(x), SINH_OPS + SPECIAL_OPS),
    "csch": _returning(lambda x: 1 / np.sinh(x), SINH_OPS + SPECIAL_OPS),
    "acoth": _returning(lambda x: np.arctanh(1 / x), AREA_OPS),
    "asech": _returning(lambda x: np.arccosh(1 / x), AREA_OPS + SPECIAL_OPS),
    "acsch": _returning(lambda x: np.arcsinh(1 / x), AREA_OPS + SPECIAL_OPS),
    "quick_gelu": _returning(lambda x: x * sigmoid(QUICK_GELU_SCALE * x), SIGMOID_OPS + 2),
    "log_sigmoid": _returning(lambda x: -softplus(-x), SOFTPLUS_OPS + 1),
    "tanh_shrink": _returning(lambda x: x - np.tanh(x), TANH_OPS + 1),
    "softplus": _returning(softplus, SOFTPLUS_OPS + 4, 1, 20),
    "mish": _returning(
        lambda x, threshold: x * np.tanh(softplus(x, 1, threshold)), ACTIVATIONS["mish"].ops, 20
    ),
    "logit": _returning(_logit, LOG_OPS + SPECIAL_OPS + 4, 0),
    "hard_shrink": _returning(lambda x, limit: np.where(np.abs(x) <= limit, 0, x), 3, 0.5),
    "soft_shrink": _returning(lambda x, limit: x - np.clip(x, -limit, limit), 3, 0.5),
    "threshold": _returning(lambda x, limit, value: np.where(x <= limit, value, x), 2, 0, 0),
}
