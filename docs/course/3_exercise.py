# device: kunlun-r200
"""`centre` was written for NCHW, and is now given NHWC. Mend it, and keep it to one launch."""

import numpy as np

from xpusim import reports
from xpusim.devices import PreconditionNotMet, enforce_success, xdnn


def centre(ctx, photos, means, out):
    """Subtract each channel's mean. `photos` and `out` are both NHWC."""
    n, h, w, c = photos.shape
    enforce_success(xdnn.broadcast_sub(ctx, photos, means, out, (n, c, h * w), (c, 1)))


# The check. Change only what is above this line.


def main(ctx):
    photos = ctx.random((2, 32, 48, 3), layout="NHWC", name="photos")
    means = ctx.to_device(np.float32([0.48, 0.45, 0.40]), name="means")
    out = ctx.empty(photos.shape, layout="NHWC", name="out")
    expected = photos.numpy() - means.numpy()
    centre(ctx, photos, means, out)
    ctx.expect(out, expected)
    if (count := len(reports.summarize(ctx).launches)) != 1:
        raise PreconditionNotMet(f"That took {count} launches. One is enough: transpose nothing.")
    ctx.checks.finish()
    if not ctx.checks.errors:
        ctx.note("Solved: the right values, and nothing was transposed.")
