# device: kunlun-r200
"""Shuffles 2 groups of 3 channels. With the two counts swapped, the shape still comes out right."""

import numpy as np

from xpusim.devices import enforce_success, xdnn


def main(ctx):
    image = np.arange(6 * 16, dtype=np.float32).reshape(1, 6, 4, 4)
    x = ctx.to_device(image, name="x")
    out = ctx.empty(x.shape, name="out")
    enforce_success(xdnn.transpose(ctx, x, out, (3, 2, 16), (1, 0, 2)))
    ctx.expect(out, image[:, [0, 3, 1, 4, 2, 5]])  # fault: wrong-result
    return out
