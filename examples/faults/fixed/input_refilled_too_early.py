# device: a100-sxm4-80g
"""Feeds batches through one input buffer. The next upload has to wait for the last reader."""

from xpusim.devices import eigen
from xpusim.memory import float16


def main(ctx):
    batches = [ctx.host.random((8, 1024), seed=seed, name="batch") for seed in range(3)]
    outs = [ctx.empty((8, 1024), float16, name="out") for _ in batches]
    x = ctx.empty((8, 1024), name="x")
    copies = ctx.stream("copies")
    for batch, out in zip(batches, outs, strict=True):
        copies.wait(ctx.current_stream)
        with ctx.on(copies):
            ctx.copy(x, batch)
        ctx.current_stream.wait(copies)
        eigen.cast(ctx, x, out)
    return outs
