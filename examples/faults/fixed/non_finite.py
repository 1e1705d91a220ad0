# device: a100-sxm4-80g
"""Stores attention scores, some of which are beyond float16's 65,504."""

import numpy as np

from xpusim.devices import eigen
from xpusim.memory import bfloat16


def main(ctx):
    values = np.linspace(0, 1e5, 1024, dtype=np.float32)
    scores = ctx.to_device(values, name="scores")
    out = ctx.empty(scores.shape, bfloat16, name="out")
    eigen.cast(ctx, scores, out)
    ctx.expect(out, values)
    return out
