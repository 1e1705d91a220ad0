# device: kunlun-k200
"""`activate` gives the right values, but its scratch spills. Keep all of it in L3."""

import numpy as np

from xpusim import reports
from xpusim.devices import PreconditionNotMet, enforce_not_null, enforce_success, xdnn


def activate(ctx, images, outs):
    """out = x * tanh(x), for each image."""
    with ctx.guard() as guard:
        for x, out in zip(images, outs, strict=True):
            gate = enforce_not_null(guard.alloc_l3_or_gm(x.size, x.dtype, "gate"))
            enforce_success(xdnn.tanh(ctx, x, gate, x.size))
            enforce_success(xdnn.broadcast_mul(ctx, x, gate, out, x.shape, x.shape))


# The check. Change only what is above this line.


def main(ctx):
    images = [ctx.random((6, 512, 512), seed=i, name=f"image {i}") for i in range(4)]
    outs = [ctx.empty(x.shape, name="out") for x in images]
    activate(ctx, images, outs)
    for x, out in zip(images, outs, strict=True):
        values = x.numpy()
        ctx.expect(out, values * np.tanh(values))
    written = reports.summarize(ctx).memory["gm"].written_bytes
    if written > (needed := sum(out.size * out.dtype.itemsize for out in outs)):
        raise PreconditionNotMet(
            f"{written >> 20} MiB are written to global memory, but the results are only "
            f"{needed >> 20} MiB. When is each gate given back?"
        )
    ctx.checks.finish()
    if not ctx.checks.errors:
        ctx.note("Solved: only the results are written to global memory.")
