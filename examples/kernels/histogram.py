# device: a100-sxm4-80g
"""A histogram, counted in shared memory and then added up. Try --attr spread=1, and watch Banks.

The pixels decide the addresses, so it can be run but not estimated.
"""

import numpy as np

from xpusim.kernels import tiles as tl

BINS = 256


@tl.kernel
def histogram(pixels, counts, n, block):
    i = tl.program_id(0) * block + tl.arange(block)
    own = tl.shared(BINS, tl.int32)
    own[:] = 0
    tl.barrier()
    bins = tl.load(pixels + i, i < n).to(tl.int32)
    tl.atomic_add(own + bins, 1, i < n)
    tl.barrier()
    tl.atomic_add(counts.at[:], own[:])


def main(ctx, *, n: int = 250_000, block: int = 4096, spread: float = 40):
    image = np.random.default_rng(0).normal(128, spread, n).clip(0, BINS - 1).astype(np.uint8)
    pixels, counts = ctx.to_device(image), ctx.to_device(np.zeros(BINS, np.int32))
    histogram[tl.cdiv(n, block)](ctx, pixels, counts, n, block, num_warps=8)
    ctx.expect(counts, lambda: np.bincount(image, minlength=BINS))
    return counts
