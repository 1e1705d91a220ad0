# device: kunlun-r200
# puzzle: lesson-3
"""A solution to exercise 3."""

from xpusim import puzzles
from xpusim.devices import enforce_success, xdnn


def centre(ctx, photos, means, out):
    """Subtract each channel's mean. `photos` and `out` are both NHWC."""
    n, h, w, c = photos.shape
    enforce_success(xdnn.broadcast_sub(ctx, photos, means, out, (n * h * w, c), (1, c)))


def main(ctx):
    puzzles.check("lesson-3", centre, ctx)
