# device: a100-sxm4-80g
"""`pipeline` refills a buffer that may still be in use. End the race, and keep the overlap."""

from xpusim import kernels, reports
from xpusim.devices import PreconditionNotMet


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


# The check. Change only what is above this line.


def main(ctx):
    weights = ctx.random((1024, 1024), name="weights")
    batches = [ctx.host.random((256, 1024), seed=i, name=f"batch {i}") for i in range(6)]
    buffers = [ctx.empty(batches[0].shape, name=name) for name in ("even", "odd")]
    with ctx.measure() as region:
        results = pipeline(ctx, batches, weights, buffers)
    if len(results) != len(batches):
        raise PreconditionNotMet("Return one result for each batch.")
    for batch, result in zip(batches, results, strict=True):
        ctx.expect(result, batch.numpy() @ weights.numpy())
    report = reports.summarize(region)
    if report.latency_us > 0.8 * sum(launch.duration_us for launch in report.launches):
        raise PreconditionNotMet("The overlap is gone. Wait only for this buffer's last reader.")
    for buffer, batch in zip(buffers, batches[-2:], strict=True):
        ctx.expect(buffer, batch.numpy())  # these two were used to the end
    ctx.checks.finish()
    if not ctx.checks.errors:
        ctx.note("Solved: no race, and the uploads still overlap the products.")
