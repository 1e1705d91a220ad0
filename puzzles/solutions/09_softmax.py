# device: a100-sxm4-80g
# puzzle: softmax
"""A solution: a program keeps its row in one tile, with minus infinity past the end."""

from xpusim import puzzles
from xpusim.kernels import tiles as tl

BLOCK = 1024


@tl.kernel
def softmax(x, out):
    row, j = tl.program_id(0), tl.arange(0, BLOCK)
    inside = j < x.shape[1]
    values = tl.load(x.at[row, j], inside, other=float("-inf"))
    weights = tl.exp(values - tl.max(values))
    tl.store(out.at[row, j], weights / tl.sum(weights), inside)


def launch(ctx, x, out):
    softmax[x.shape[0]](ctx, x, out)


def main(ctx):
    puzzles.check("softmax", launch, ctx)
