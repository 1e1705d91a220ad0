# device: kunlun-r200
# puzzle: dma
"""A solution: each core fetches a run of whole pairs, and picks them apart in local memory."""

from xpusim import puzzles
from xpusim.kernels import tiles as tl

CORES, EACH = 64, 256


@tl.kernel
def lengths(pairs, out):
    first = (tl.program_id(0) * CORES + tl.arange(0, CORES)[:, None]) * EACH
    part = tl.local(2 * EACH, name="part")
    j = 2 * first + tl.arange(0, 2 * EACH)[None, :]
    tl.copy(part, pairs + j, j < pairs.size).wait()
    across, up = part[:, 0::2], part[:, 1::2]
    i = first + tl.arange(0, EACH)[None, :]
    tl.store(out + i, tl.sqrt(across * across + up * up), i < out.size)


def launch(ctx, pairs, out):
    lengths[tl.cdiv(out.size, CORES * EACH)](ctx, pairs, out)


def main(ctx):
    puzzles.check("dma", launch, ctx)
