# device: a100-sxm4-80g
"""A sum: each program folds its block in shared memory, and adds the result with one atomic."""

import numpy as np

from xpusim.kernels import tiles as tl


@tl.kernel
def block_sum(x, total, n, each):
    threads = tl.num_threads()
    i = tl.program_id(0) * each * threads + tl.arange(each * threads).reshape(each, threads)
    partial = tl.shared(threads)
    partial[:] = tl.sum(tl.load(x + i, i < n), axis=0)
    half = threads // 2
    while half:
        # Other threads wrote the upper half.
        tl.barrier()
        partial[:half] = partial[:half] + partial[half : 2 * half]
        half //= 2
    tl.atomic_add(total, partial[0])


def main(ctx, *, n: int = 1_000_000, each: int = 16):
    x, total = ctx.random(n, name="x"), ctx.to_device(np.zeros(1, np.float32))
    block_sum[tl.cdiv(n, each * 256)](ctx, x, total, n, each, num_warps=8)
    ctx.expect(total, lambda: x.numpy().sum(dtype=np.float64, keepdims=True), rtol=1e-4)
    return total
