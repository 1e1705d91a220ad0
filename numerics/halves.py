"""Widening 16-bit floats to the float32 that devices compute them in."""

from functools import cache

import numpy as np

from xpusim.numerics.arrays import Array


@cache
def _every_half() -> Array:
    return np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float32)


def widen(x: Array) -> Array:
    """float16 and bfloat16 as float32; any other array as it is, not a copy."""
    if x.itemsize != 2:  # quicker than asking for the name of its type
        return x
    if x.dtype == np.float16 and x.size >= 2**10:
        return _every_half().take(x.view(np.uint16), mode="wrap")  # twice as fast as astype
    return x.astype(np.float32) if x.dtype.name in ("float16", "bfloat16") else x
