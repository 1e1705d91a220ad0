# device: a100-sxm4-80g
# puzzle: lesson-5
"""A solution to exercise 5."""

from xpusim import kernels, puzzles


def pipeline(ctx, batches, weights, buffers):
    """batch @ weights for each batch, uploaded into two buffers in turn."""
    compute, copies = ctx.current_stream, ctx.stream("copies")
    results, consumed = [], []
    for i, batch in enumerate(batches):
        x = buffers[i % 2]
        if i >= 2:
            copies.wait(consumed[i - 2])
        with ctx.on(copies):
            ctx.copy(x, batch)
        compute.wait(copies.record())
        results.append(kernels.matmul(ctx, x, weights))
        consumed.append(compute.record())
    return results


def main(ctx):
    puzzles.check("lesson-5", pipeline, ctx)
