# device: kunlun-k200
"""Paddle Lite's int16 convolution gets its pads as top, bottom, left, right.
The second is the width's pad only while they are all equal, as a 1x7 filter's are not."""

import numpy as np

from xpusim.devices import enforce_success, xdnn
from xpusim.memory import int16


def conv2d(ctx, x, filter, filter_max, paddings):
    (n, c, h, w), (f, _, kh, kw), (top, bottom, left, right) = x.shape, filter.shape, paddings
    out = ctx.empty((n, f, h + top + bottom - kh + 1, w + left + right - kw + 1), name="out")
    pad_h, pad_w = paddings[0], paddings[1]
    window = (kh, kw), (1, 1), (pad_h, pad_w), (1, 1)
    status = xdnn.conv2d_forward_int16(  # fault: unwritten-output
        ctx, x, filter, out, n, c, h, w, f, *window, filter_max=filter_max
    )
    enforce_success(status)
    return out


def main(ctx):
    x = ctx.random((1, 8, 17, 17), name="x")
    filter = ctx.random((8, 8, 1, 7), int16, name="filter")
    filter_max = ctx.to_device(np.ones(ctx.spec.max_buffer_floats, np.float32), name="filter_max")
    return conv2d(ctx, x, filter, filter_max, paddings=(0, 0, 3, 3))
