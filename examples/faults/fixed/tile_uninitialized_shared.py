# device: a100-sxm4-80g
"""Sums blocks through shared memory. The last block is short, and fills only part of it."""

from xpusim.kernels import tiles as tl


@tl.kernel
def block_sums(x, out):
    lane = tl.arange(128)
    i = tl.program_id(0) * 128 + lane
    staged = tl.shared(128, name="staged")
    tl.store(staged + lane, tl.load(x + i, i < x.size))
    tl.barrier()
    out[tl.program_id(0)] = tl.sum(staged[:])


def main(ctx):
    x, out = ctx.random(300, name="x"), ctx.empty(3, name="out")
    block_sums[3](ctx, x, out)
    return out
