# device: kunlun-r200
# puzzle: l3
"""A solution: the first pass leaves a copy of x in L3, and the second reads that."""

from xpusim import puzzles
from xpusim.kernels import tiles as tl

BLOCK = 16384


@tl.kernel
def find_peaks(x, kept, peaks):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    block = tl.load(x + i, i < x.size)
    tl.store(kept + i, block, i < x.size)
    peaks[tl.program_id(0)] = tl.max(tl.abs(block))


@tl.kernel
def scale(kept, peaks, out):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    peak = tl.max(peaks[:])
    block = tl.load(kept + i, i < out.size)
    tl.store(out + i, block / peak, i < out.size)


def launch(ctx, x, out):
    blocks = tl.cdiv(x.size, BLOCK)
    with ctx.guard() as guard:
        kept = guard.alloc_l3(x.size, "float32", "kept")
        peaks = guard.alloc_l3(blocks, "float32", "peaks")
        find_peaks[blocks](ctx, x, kept, peaks)
        scale[blocks](ctx, kept, peaks, out)


def main(ctx):
    puzzles.check("l3", launch, ctx)
