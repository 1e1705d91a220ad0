# device: kunlun-r200
"""Multiplies readings in which a missing one is marked as 1e9. That mark sets the int16 scale."""

import numpy as np

from xpusim import kernels


def main(ctx):
    readings = np.linspace(1, 2, 64, dtype=np.float32).reshape(8, 8)
    readings[0, 0] = 1e9
    x, weight = ctx.to_device(readings, name="x"), ctx.random((8, 4), name="weight")
    return kernels.call(ctx, "xpu_fc", x, weight)  # fault: quantization-loss
