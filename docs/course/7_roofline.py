# device: a40
"""One layer, applied to more and more rows at a time."""

from xpusim import kernels, reports

WIDTH = 2048


def main(ctx):
    weights = ctx.random((WIDTH, WIDTH), name="weights")
    for rows in (8, 16, 512):
        x = ctx.random((rows, WIDTH), name="x")
        with ctx.measure() as region:
            kernels.matmul(ctx, x, weights)
        report = reports.summarize(region)
        intensity = sum(report.operations.values()) / report.memory["gm"].traffic_bytes
        bound = report.launches[0].bound_by
        print(f"batch {rows:3}: {intensity:5.1f} operations a byte, bound by {bound}")
