# device: a100-sxm4-80g
"""Turns an integer mask into floats, which takes a conversion and not just a pointer cast."""

import numpy as np

from xpusim.devices import eigen
from xpusim.memory import float32


def main(ctx):
    mask = ctx.to_device(np.tri(64, dtype=np.int32), name="mask")
    out = ctx.empty(mask.size, float32, name="out")
    eigen.cast(ctx, mask.buffer, out)
    return out
