# device: kunlun-r200
"""Quantises a batch whose values reach three times as far as the calibration sample's."""

import numpy as np

from xpusim.devices import enforce_success, xdnn
from xpusim.memory import int16


def main(ctx):
    values = np.linspace(-3, 3, 1024, dtype=np.float32)
    sample = ctx.to_device(values / 3, name="sample")
    x = ctx.to_device(values, name="x")
    x_max = ctx.empty(ctx.spec.max_buffer_floats, name="x_max")
    out = ctx.empty(x.shape, int16, name="out")
    enforce_success(xdnn.findmax(ctx, sample, x_max, sample.size))
    enforce_success(xdnn.quantization(ctx, x, out, x.size, x_max))  # fault: int16-saturation
    ctx.expect(out, values / 3 * 32767, atol=1)  # fault: wrong-result
    return out
