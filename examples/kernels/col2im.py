# device: kunlun-r200
"""col2im of a 3x3 window padded by 1. Each core sums a channel, fetching one tap ahead.

Channels must be a multiple of a cluster's cores.
"""

import numpy as np

from xpusim.kernels import tiles as tl

WINDOW = 3
TAPS = WINDOW * WINDOW


@tl.kernel
def col2im(columns, image):
    _, height, width = image.shape
    channels = tl.ds(tl.program_id(0) * tl.num_threads(), tl.num_threads())
    taps, padded = tl.local((2, height, width)), tl.local((height + 2, width + 2))
    tl.copy(taps.at[:, 0], columns.at[channels, 0])
    padded[:] = 0
    for tap in range(TAPS):
        tl.fence()
        if tap + 1 < TAPS:
            tl.copy(taps.at[:, (tap + 1) % 2], columns.at[channels, tap + 1])
        down, across = tl.ds(tap // WINDOW, height), tl.ds(tap % WINDOW, width)
        padded[:, down, across] += taps[:, tap % 2]
    # Packed first, it leaves as one aligned transfer a core, and not one for each row.
    taps[:, 0] = padded[:, 1 : height + 1, 1 : width + 1]
    tl.copy(image.at[channels], taps.at[:, 0])
    tl.fence()


def reference(columns):
    channels, _, height, width = columns.shape
    padded = np.zeros((channels, height + 2, width + 2))
    for tap, (i, j) in enumerate(np.ndindex(WINDOW, WINDOW)):
        padded[:, i : i + height, j : j + width] += columns[:, tap]
    return padded[:, 1:-1, 1:-1]


def main(ctx, *, channels: int = 512, size: int = 16):
    columns = ctx.random((channels, TAPS, size, size), name="columns")
    image = ctx.empty((channels, size, size), name="image")
    col2im[channels // ctx.spec.cluster.cores](ctx, columns, image)
    ctx.expect(image, lambda: reference(columns.numpy()))
    return image
