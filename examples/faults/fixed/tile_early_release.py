# device: a100-sxm4-80g
"""Adds rows to a total under a lock. One thread frees it, while other warps may still store."""

import numpy as np

from xpusim.kernels import tiles as tl


@tl.kernel
def add_rows(x, total, lock):
    row = x[tl.program_id(0)]
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    total[:] = total[:] + row
    tl.barrier()
    tl.atomic_xchg(lock, 0)


def main(ctx):
    total, lock = ctx.to_device(np.zeros(256, np.float32)), ctx.to_device(np.zeros(1, np.int32))
    add_rows[4](ctx, ctx.random((4, 256)), total, lock)
    return total
