# device: a100-sxm4-80g
# puzzle: histogram
"""A solution: each program counts in shared memory, and adds its counts to the others' once."""

from xpusim import puzzles
from xpusim.kernels import tiles as tl

BINS, BLOCK = 64, 2048


@tl.kernel
def histogram(values, counts):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = i < values.size
    own = tl.shared(BINS, tl.int32)
    own[:] = 0
    tl.barrier()  # cleared
    bins = tl.load(values + i, inside)
    tl.atomic_add(own + bins, 1, inside)
    tl.barrier()  # counted
    tl.atomic_add(counts.at[:], own[:])


def launch(ctx, values, counts):
    histogram[tl.cdiv(values.size, BLOCK)](ctx, values, counts)


def main(ctx):
    puzzles.check("histogram", launch, ctx)
