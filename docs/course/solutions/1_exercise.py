# device: kunlun-r200
# puzzle: lesson-1
"""A solution to exercise 1."""

from xpusim import puzzles
from xpusim.devices import enforce_not_null, enforce_success, xdnn


def rotate(ctx, x, k):
    """In place, for 0 <= k < x.size."""
    rest = x.size - k
    saved = enforce_not_null(ctx.malloc(x.size, x.dtype, name="saved"))
    enforce_success(xdnn.copy(ctx, x, saved, x.size))
    enforce_success(xdnn.copy(ctx, saved + k, x, rest))
    if k > 0:
        enforce_success(xdnn.copy(ctx, saved, x.buffer + rest, k))
    ctx.free(saved)


def main(ctx):
    puzzles.check("lesson-1", rotate, ctx)
