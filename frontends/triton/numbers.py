"""A card's arithmetic where it is not NumPy's: signs, saturation and directed rounding."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from xpusim.numerics.halves import widen

DType: TypeAlias = np.dtype[Any]


def widened(x: Any) -> Any:
    """A float of 8 or 16 bits as float32."""
    if x.itemsize > 2 or x.dtype.kind in "ib":
        return x
    return widen(x) if x.dtype == np.float16 else x.astype(np.float32)


def unsigned(x: Any) -> Any:
    return x.view(f"u{x.itemsize}") if x.dtype.kind == "i" else x


def as_unsigned(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function on integers' bits as unsigned numbers."""

    def apply(*operands: Any) -> Any:
        result = function(*map(unsigned, operands))
        return result.view(f"i{result.itemsize}") if result.dtype.kind == "u" else result

    return apply


def wrapped(number: int, bits: int) -> int:
    """Its low bits, with a sign."""
    half = 1 << bits - 1
    return (number + half) % (2 * half) - half


def truncated_quotient(a: Any, b: Any) -> Any:
    return (a - np.fmod(a, b)) // b


def high_product(a: Any, b: Any) -> Any:
    """The upper half of a product."""
    exact = np.dtype(object) if a.itemsize == 8 else np.dtype(f"{a.dtype.kind}8")
    product = np.asarray(a).astype(exact) * np.asarray(b).astype(exact)
    return np.asarray(product >> 8 * a.itemsize).astype(a.dtype)


def saturated(whole: Any, target: DType) -> Any:
    """Floats with no fraction, as integers. NaN gives 0."""
    limits = np.iinfo(target)
    is_large = whole >= float(limits.max + 1)
    inside = np.where(is_large | (whole != whole), 0, np.maximum(whole, float(limits.min)))
    return np.where(is_large, target.type(limits.max), inside.astype(target))


def toward_zero(x: Any, target: DType) -> Any:
    """A float in a narrower type."""
    nearest = x.astype(target)
    is_past = np.abs(nearest.astype(np.float64)) > np.abs(x.astype(np.float64))
    return (nearest.view(f"u{target.itemsize}") - is_past).view(target)
