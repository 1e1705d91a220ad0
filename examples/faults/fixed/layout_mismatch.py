# device: kunlun-r200
"""Cuts a decoded image into patches. The decoder gives NHWC, and im2col reads NCHW."""

from xpusim import kernels
from xpusim.devices import enforce_success, xdnn


def main(ctx):
    image = ctx.random((1, 32, 32, 3), layout="NHWC", name="image")
    image = kernels.transfer_layout(ctx, image, dst_layout="NCHW")
    patches = ctx.empty((16, 3 * 8 * 8), name="patches")
    window = (8, 8), (8, 8), (0, 0), (1, 1)
    status = xdnn.im2col(ctx, image, patches, 1, 3, 32, 32, *window)
    enforce_success(status)
    return patches
