# device: a100-sxm4-80g
"""Transposes through shared memory. Each thread reads what others may not have written yet."""

from xpusim.kernels import tiles as tl


@tl.kernel
def transpose(x, out):
    rows, columns = tl.ds(tl.program_id(1) * 32, 32), tl.ds(tl.program_id(0) * 32, 32)
    i, j = tl.arange(32)[:, None], tl.arange(32)[None, :]
    staged = tl.shared((32, 33), name="staged")
    staged[i, j] = x[rows, columns]
    out[columns, rows] = staged[j, i]  # fault: missing-barrier in program 0, 0


def main(ctx):
    x, out = ctx.random((64, 64), name="x"), ctx.empty((64, 64), name="out")
    transpose[2, 2](ctx, x, out)
    return out
