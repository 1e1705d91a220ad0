# device: a100-sxm4-80g
"""Clears a padded batch on one stream, and uploads its real rows on another."""

from xpusim.devices import eigen


def main(ctx):
    rows = ctx.host.random((6, 128), name="rows")
    batch = ctx.empty((8, 128), name="batch")
    copies = ctx.stream("copies")
    eigen.fill(ctx, batch, 0)
    copies.wait(ctx.current_stream)
    with ctx.on(copies):
        ctx.copy(batch.buffer.view(rows.shape), rows)
    ctx.synchronize()
    return batch
