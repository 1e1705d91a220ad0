# device: a100-sxm4-80g
"""Stores attention scores, some of which are beyond float16's 65,504."""

import numpy as np

from xpusim.devices import eigen
from xpusim.memory import float16


def main(ctx):
    values = np.linspace(0, 1e5, 1024, dtype=np.float32)
    scores = ctx.to_device(values, name="scores")
    out = ctx.empty(scores.shape, float16, name="out")
    eigen.cast(ctx, scores, out)  # fault: non-finite
    ctx.expect(out, values)  # fault: wrong-result
    return out
