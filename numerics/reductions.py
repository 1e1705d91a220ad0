"""Sums, products, means, extremes and norms over some axes, and running totals along one."""

import numpy as np

from xpusim.numerics.arrays import Array, Shape
from xpusim.numerics.halves import widen

# Each one's operation, and its result for no terms.
_SCANS: dict[str, tuple[np.ufunc, float]] = {
    "cumsum": (np.add, 0),
    "cumprod": (np.multiply, 1),
    "logcumsumexp": (np.logaddexp, -np.inf),
}


def reduce_axes(name: str, x: Array, axes: Shape) -> Array:
    """`name` is sum, prod, mean, max, min, all or any. The result's type may differ from x's."""
    wide = widen(x)
    if name in ("max", "min", "all", "any"):
        return np.asarray(getattr(wide, name)(axes))
    # Across rows NumPy adds in one long chain. In float64 that errs no more than a device's tree.
    exact = name != "mean" and wide.dtype.kind != "f"
    return np.asarray(getattr(wide, name)(axes, dtype=None if exact else np.float64))


def running(name: str, x: Array, out: Array, axis: int, exclusive: bool, reverse: bool) -> None:
    """`name` is cumsum, cumprod or logcumsumexp. `out` may be x itself."""
    operation, identity = _SCANS[name]
    step = -1 if reverse else 1
    terms, results = (np.moveaxis(each, axis, 0)[::step] for each in (widen(x), out))
    totals = operation.accumulate(terms[:-1] if exclusive else terms, 0, terms.dtype)
    results[int(exclusive) :] = totals
    if exclusive:
        results[0] = identity


def p_norm(x: Array, axes: Shape, p: float = 2) -> Array:
    """In float64, with the axes kept. For p = 0 it counts the elements that are not zero."""
    sizes = np.abs(x, dtype=np.float64)
    if np.isinf(p):
        return np.asarray((sizes.max if p > 0 else sizes.min)(axes, keepdims=True))
    if p == 0:
        return np.asarray((sizes != 0).sum(axes, np.float64, keepdims=True))
    return np.asarray((sizes**p).sum(axes, keepdims=True) ** (1 / p))


def log_sum_exp(x: Array, axes: Shape) -> Array:
    """With the axes kept."""
    peak = np.nan_to_num(x.max(axes, keepdims=True), posinf=0, neginf=0)
    return np.asarray(peak + np.log(np.exp(x - peak).sum(axes, np.float64, keepdims=True)))


def sum_to(x: Array, shape: Shape) -> Array:
    """The adjoint of broadcasting: x summed over the axes along which `shape` was stretched."""
    padded = (1,) * (x.ndim - len(shape)) + shape
    axes = tuple(axis for axis, dim in enumerate(padded) if dim != x.shape[axis])
    return (reduce_axes("sum", x, axes) if axes else x).reshape(shape)
