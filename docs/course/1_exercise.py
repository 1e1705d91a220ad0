# device: kunlun-r200
# puzzle: lesson-1
"""`rotate` should move x's first k elements to its end. It has three bugs."""

from xpusim import puzzles
from xpusim.devices import enforce_not_null, enforce_success, xdnn


def rotate(ctx, x, k):
    """In place, for 0 <= k < x.size."""
    rest = x.size - k
    saved = enforce_not_null(ctx.malloc(x.size, x.dtype, name="saved"))
    enforce_success(xdnn.copy(ctx, x, saved, x.size))
    enforce_success(xdnn.copy(ctx, saved + k * x.dtype.itemsize, x, rest))
    xdnn.copy(ctx, saved, x.buffer + rest, k)


def main(ctx):
    puzzles.check("lesson-1", rotate, ctx)
