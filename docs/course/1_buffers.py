# device: kunlun-r200
"""Upload eight numbers, clear the last three through a pointer, and read two status codes."""

import numpy as np

from xpusim.devices import enforce_success, xdnn


def main(ctx, *, count: int = 3):
    x = ctx.to_device(np.arange(1, 9, dtype=np.float32), name="x")
    tail = x.buffer + 5  # five elements on, not five bytes

    refused = xdnn.constant(ctx, tail, 0, 0.0)
    print("clearing none gives", int(refused), refused.code.name)

    status = xdnn.constant(ctx, tail, count, 0.0)
    print(f"clearing {count} gives", int(status), status.code.name)
    enforce_success(status)
    print("x is", x.numpy())

    print("asking for a terabyte gives", ctx.malloc(2**38, x.dtype), ctx.last_error.code.name)
    return x
