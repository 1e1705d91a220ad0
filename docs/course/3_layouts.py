# device: kunlun-r200
"""The same pixels in two orders, and what it takes to get from one to the other."""

import numpy as np

from xpusim import kernels


def main(ctx, *, relabel: bool = False):
    # Red is 1x, green 2x and blue 3x, where x numbers the pixel.
    pixels = np.float32([[[[11, 21, 31], [12, 22, 32]]]])
    small = ctx.to_device(pixels, "NHWC", name="small")
    print("NHWC:", small.numpy().ravel())
    print("NCHW:", kernels.transfer_layout(ctx, small, dst_layout="NCHW").numpy().ravel())
    ctx.reset_trace()

    photos = ctx.random((8, 224, 224, 3), layout="NHWC", name="photos")
    if relabel:
        planes = photos.reshape((8, 3, 224, 224)).with_layout("NCHW")
    else:
        planes = kernels.transfer_layout(ctx, photos, dst_layout="NCHW")
    return kernels.unfold(ctx, planes, kernel_sizes=[16, 16], strides=[16, 16])
