# device: kunlun-k200
"""Takes 32 MiB of scratch on a card with 16 MiB of L3, where alloc_l3 gives None."""

from xpusim.devices import enforce_not_null, enforce_success, xdnn
from xpusim.memory import float32


def main(ctx):
    count = 8 * 2**20
    with ctx.guard() as guard:
        sums = enforce_not_null(guard.alloc_l3_or_gm(count, float32, "sums"))
        enforce_success(xdnn.constant(ctx, sums, count, 0))
