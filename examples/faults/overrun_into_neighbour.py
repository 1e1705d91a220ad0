# device: kunlun-r200
"""Clears an accumulator. XDNN counts elements, so a length in bytes runs into the next scratch."""

from xpusim.devices import enforce_not_null, enforce_success, xdnn
from xpusim.memory import float32


def main(ctx):
    with ctx.guard() as guard:
        sums = enforce_not_null(guard.alloc_l3_or_gm(64, float32, "sums"))
        scales = enforce_not_null(guard.alloc_l3_or_gm(256, float32, "scales"))
        enforce_success(xdnn.constant(ctx, scales, 256, 1))
        enforce_success(xdnn.constant(ctx, sums, 64 * 4, 0))  # fault: out-of-bounds-write
