"""Functions of one element, with the lane operations that each takes on a device."""

from collections.abc import Callable, Sequence
from math import pi, sqrt
from typing import NamedTuple

import numpy as np

from xpusim.memory.dtypes import Array

# A reciprocal, root, exp2 or log2 comes from a special unit at a quarter of the lanes' rate.
SPECIAL_OPS = 4
EXP_OPS = 1 + SPECIAL_OPS
_SIGMOID_OPS = EXP_OPS + 1 + SPECIAL_OPS
_TANH_OPS = _SIGMOID_OPS + 2
_ERF_OPS = EXP_OPS + 11  # a polynomial of degree seven, a range test and the sign


class Function(NamedTuple):
    """`formula(x, out, *parameters)` fills `out`, which may be x itself."""

    formula: Callable[..., object]
    ops: int
    defaults: tuple[float, ...] = ()

    def apply(self, x: Array, out: Array, parameters: Sequence[float] = ()) -> None:
        """Missing parameters take their defaults, and spare ones are ignored."""
        given = parameters[: len(self.defaults)]
        self.formula(x, out, *given, *self.defaults[len(given) :])


def _erf(x: Array, out: Array | None = None) -> Array:
    from scipy.special import erf  # takes longer to import than all of xpusim

    result: Array = erf(x, out=out)
    return result


def _gelu_tanh(x: Array, out: Array) -> None:
    inner = sqrt(2 / pi) * x * (1 + 0.044715 * x * x)
    np.multiply(x, 0.5 + 0.5 * np.tanh(inner), out=out)


ACTIVATIONS = {
    "identity": Function(lambda x, out: None if x is out else np.copyto(out, x), 0),
    "relu": Function(lambda x, out: np.maximum(x, 0, out=out), 1),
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
    "sigmoid": Function(lambda x, out: np.reciprocal(1 + np.exp(-x), out=out), _SIGMOID_OPS),
    "silu": Function(lambda x, out: np.divide(x, 1 + np.exp(-x), out=out), _SIGMOID_OPS + 1),
    "tanh": Function(np.tanh, _TANH_OPS),
    "erf": Function(_erf, _ERF_OPS),
    "gelu": Function(
        lambda x, out: np.multiply(x, 0.5 + 0.5 * _erf(x * sqrt(0.5)), out=out), _ERF_OPS + 3
    ),
    "gelu_tanh": Function(_gelu_tanh, _TANH_OPS + 5),
}
# CUTLASS's and XDNN's spellings.
ACTIVATIONS |= {
    "swish": ACTIVATIONS["silu"],
    "hard_swish": ACTIVATIONS["hardswish"],
    "hard_sigmoid": ACTIVATIONS["hardsigmoid"],
}


def apply_epilogue(
    total: Array, bias: Array | None, residual: Array | None, activation: str, *parameters: float
) -> None:
    """Add the bias and the residual to the sums, then activate them, all in place."""
    for addend in (bias, residual):
        if addend is not None:
            total += addend.astype(total.dtype, copy=False)
    ACTIVATIONS[activation].apply(total, total, parameters)
