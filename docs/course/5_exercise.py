# device: a100-sxm4-80g
# puzzle: lesson-5
"""`pipeline` refills a buffer that may still be in use. End the race, and keep the overlap."""

from xpusim import kernels, puzzles


def pipeline(ctx, batches, weights, buffers):
    """batch @ weights for each batch, uploaded into two buffers in turn."""
    compute, copies = ctx.current_stream, ctx.stream("copies")
    results = []
    for i, batch in enumerate(batches):
        x = buffers[i % 2]
        with ctx.on(copies):
            ctx.copy(x, batch)
        compute.wait(copies.record())
        results.append(kernels.matmul(ctx, x, weights))
    return results


def main(ctx):
    puzzles.check("lesson-5", pipeline, ctx)
