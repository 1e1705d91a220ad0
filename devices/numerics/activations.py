"""Activation functions, applied in place."""

from collections.abc import Callable

import numpy as np

from xpusim.memory.dtypes import Array

ACTIVATIONS: dict[str, Callable[[Array, float], object]] = {
    "identity": lambda x, alpha: None,
    "relu": lambda x, alpha: np.maximum(x, 0, out=x),
    "leaky_relu": lambda x, alpha: np.multiply(x, alpha, out=x, where=x < 0),
    "swish": lambda x, alpha: np.divide(x, 1 + np.exp(-x), out=x),
}


def apply_epilogue(
    total: Array, bias: Array | None, residual: Array | None, activation: str, alpha: float = 0
) -> None:
    """Add the bias and the residual to the sums, then activate them."""
    for addend in (bias, residual):
        if addend is not None:
            total += addend.astype(total.dtype, copy=False)
    ACTIVATIONS[activation](total, alpha)
