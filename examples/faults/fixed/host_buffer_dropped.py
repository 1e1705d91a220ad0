# device: kunlun-r200
"""Uploads offsets from a temporary host tensor, which is gone before the queued copy has run."""

import numpy as np

from xpusim import kernels


def upload(ctx, values):
    staging = ctx.host.to_device(np.int32(values), name="staging")
    offsets = ctx.empty(staging.shape, staging.dtype, name="offsets")
    ctx.copy(offsets, staging)
    ctx.synchronize(ctx.current_stream)
    return offsets


def main(ctx):
    starts = upload(ctx, [0, 16, 48])
    return kernels.add(ctx, starts, starts)
