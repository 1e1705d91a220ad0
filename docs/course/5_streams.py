# device: a100-sxm4-80g
"""Four batches go through a layer. Each is uploaded while the one before is computed."""

from xpusim import kernels


def main(ctx, *, overlap: bool = True, wait: bool = True):
    weights = ctx.random((1024, 2048), name="weights")
    batches = [ctx.host.random((256, 1024), name=f"batch {i}") for i in range(4)]
    inputs = [ctx.empty(batch.shape, name=f"x {i}") for i, batch in enumerate(batches)]
    copies = ctx.stream("copies") if overlap else ctx.current_stream
    results = []
    for batch, x in zip(batches, inputs, strict=True):
        with ctx.on(copies):
            ctx.copy(x, batch)
        uploaded = copies.record()
        if wait:
            ctx.current_stream.wait(uploaded)
        results.append(kernels.matmul(ctx, x, weights))
    ctx.synchronize()
