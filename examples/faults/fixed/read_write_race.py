# device: a100-sxm4-80g
"""Uploads on one stream and casts on another. An event covers only the work queued before it."""

from xpusim.devices import eigen
from xpusim.memory import float16


def main(ctx):
    batch = ctx.host.random((8, 1024), name="batch")
    x = ctx.empty(batch.shape, name="x")
    out = ctx.empty(batch.shape, float16, name="out")
    copies = ctx.stream("copies")
    with ctx.on(copies):
        ctx.copy(x, batch)
        uploaded = copies.record()
    ctx.current_stream.wait(uploaded)
    eigen.cast(ctx, x, out)
    return out
