# device: kunlun-r200
"""Five numbers, stored in sixteen bits in two ways."""

import numpy as np

from xpusim.devices import enforce_success, xdnn
from xpusim.memory import float16, int16


def main(ctx, *, largest: float = 4.0):
    x = ctx.to_device(np.float32([0.001, 0.1, 1.2345, 3.1416, largest]), name="x")

    half = ctx.empty(x.shape, float16, name="half")
    enforce_success(xdnn.cast(ctx, x, half, x.size))

    x_max = ctx.empty(ctx.spec.max_buffer_floats, name="x_max")
    levels = ctx.empty(x.shape, int16, name="levels")
    enforce_success(xdnn.findmax(ctx, x, x_max, x.size))
    enforce_success(xdnn.quantization(ctx, x, levels, x.size, x_max))
    step = x_max.numpy()[0] / 32767

    rows = {"float32": x.numpy(), "float16": half.numpy(), "int16": levels.numpy() * step}
    for name, values in rows.items():
        print(f"{name:8}", *(f"{value:10.6g}" for value in values.tolist()))
