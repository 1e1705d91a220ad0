"""XDNN's quantisation, with one scale for a whole tensor."""

import numpy as np

from xpusim.numerics.arrays import Array

INT16_LIMIT = np.float32(32767)
_SMALLEST_NORMAL = np.finfo(np.float32).tiny


def max_magnitude(x: Array) -> np.float32:
    """The largest magnitude, ignoring NaN as a chain of comparisons does."""
    largest = np.fmax.reduce(x, axis=None, initial=0)
    return np.float32(max(largest, -np.fmin.reduce(x, axis=None, initial=0)))


def scaled(x: Array, limit: np.float32) -> Array:
    """What `quantise` would give if it neither rounded nor clamped."""
    return x.astype(np.float64) * (32767 / _finite(limit) if limit else 0)


def exact_step(limit: np.float32) -> float:
    """What one level of `scaled` stands for."""
    return _finite(limit) / 32767


def _finite(limit: np.float32) -> float:
    """Where nothing is rounded any scale will do, and infinity's would wipe every value out."""
    return float(limit) if np.isfinite(limit) else 1.0


def quantise(x: Array, limit: np.float32, top: np.float32 = INT16_LIMIT) -> Array:
    """Whole numbers in float32: scaled, rounded half to even and clamped. NaN saturates."""
    scale = top / limit
    q: Array = np.multiply(x, scale, dtype=np.float32)
    if scale * _SMALLEST_NORMAL >= 0.5:  # only then would a subnormal not round to zero anyway
        q[(np.abs(x) < _SMALLEST_NORMAL) & (x != 0)] = 0
    np.rint(q, out=q)
    np.fmin(q, top, out=q)
    np.maximum(q, -top, out=q)
    return q


def dequantise(levels: Array, limit: np.float32) -> Array:
    """The floats that integers stand for, where the largest of their type is `limit`."""
    return np.asarray(levels * (limit / np.float32(np.iinfo(levels.dtype).max)), np.float32)


def product_scale(x_limit: np.float32, w_limit: np.float32) -> np.float32:
    """What turns a sum of int16 products back into a float."""
    return x_limit * w_limit * np.float32(1 / 32767**2)
