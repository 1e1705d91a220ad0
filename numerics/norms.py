"""Standardising over some axes, which every norm layer does, and its gradient."""

import numpy as np

from xpusim.numerics.arrays import Array, Shape


def moments(x: Array, axes: Shape, centre: bool = True) -> tuple[Array, Array]:
    """The mean and the biased variance, or without `centre` 0 and the mean square."""
    mean = (
        x.mean(axes, np.float64, keepdims=True).astype(x.dtype) if centre else np.zeros((), x.dtype)
    )
    return mean, np.square(x - mean).mean(axes, np.float64, keepdims=True).astype(x.dtype)


def inverse_deviation(variance: Array, epsilon: float) -> Array:
    return np.asarray(1 / np.sqrt(variance + epsilon))


def affine(x: Array, scale: Array | None, bias: Array | None = None) -> Array:
    x = x if scale is None else x * scale
    return x if bias is None else x + bias


def standardising_gradient(
    unit: Array, gradient: Array, inverse: Array, axes: Shape, centre: bool = True
) -> Array:
    """The gradient in x of unit = (x - mean) * inverse, through the statistics too."""
    rest = gradient - unit * (gradient * unit).mean(axes, keepdims=True)
    if centre:
        rest -= gradient.mean(axes, keepdims=True)
    return np.asarray(rest * inverse)


def local_response(x: Array, size: int, k: float, alpha: float, beta: float) -> Array:
    """x [N, C, H, W] over a power of the sum of the squares of `size` channels around it."""
    squares = np.pad(np.square(x), [(0, 0), ((size - 1) // 2, size // 2), (0, 0), (0, 0)])
    sums = sum(squares[:, first : first + x.shape[1]] for first in range(size))
    return np.asarray(x * (k + alpha * sums) ** -beta)
