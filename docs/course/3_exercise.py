# device: kunlun-r200
# puzzle: lesson-3
"""`centre` was written for NCHW, and is now given NHWC. Mend it, and keep it to one launch."""

from xpusim import puzzles
from xpusim.devices import enforce_success, xdnn


def centre(ctx, photos, means, out):
    """Subtract each channel's mean. `photos` and `out` are both NHWC."""
    n, h, w, c = photos.shape
    enforce_success(xdnn.broadcast_sub(ctx, photos, means, out, (n, c, h * w), (c, 1)))


def main(ctx):
    puzzles.check("lesson-3", centre, ctx)
