# device: kunlun-r200
"""`rotate` should move x's first k elements to its end. It has three bugs."""

import numpy as np

from xpusim.devices import enforce_not_null, enforce_success, xdnn


def rotate(ctx, x, k):
    """In place, for 0 <= k < x.size."""
    rest = x.size - k
    saved = enforce_not_null(ctx.malloc(x.size, x.dtype))
    enforce_success(xdnn.copy(ctx, x, saved, x.size))
    enforce_success(xdnn.copy(ctx, saved + k * x.dtype.itemsize, x, rest))
    xdnn.copy(ctx, saved, x.buffer + rest, k)


# The check. Change only what is above this line.


def main(ctx):
    for k in (0, 3, 9):
        x = ctx.to_device(np.arange(10, dtype=np.float32), name="x")
        rotate(ctx, x, k)
        ctx.expect(x, np.roll(np.arange(10), -k))
    ctx.checks.finish()
    if not ctx.checks.errors:
        ctx.note("Solved: no stray read, no lost status and no leak.")
