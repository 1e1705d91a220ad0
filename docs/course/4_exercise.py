# device: kunlun-r200
"""`project` loses its quiet rows, which share an int16 scale with a loud one. Save them."""

import numpy as np

from xpusim import reports
from xpusim.devices import PreconditionNotMet, enforce_success, xdnn


def project(ctx, x, w, out):
    """out = x @ w. `fc(ctx, x, w, y, m, n, k)` scales all m rows by the largest value in them."""
    (m, k), n = x.shape, w.shape[1]
    enforce_success(xdnn.fc(ctx, x, w, out, m, n, k))


# The check. Change only what is above this line.


def main(ctx):
    loudness = np.float32([[1], [50_000], [1], [0.001]])
    rows = np.random.default_rng(0).standard_normal((4, 64), np.float32) * loudness
    x, w = ctx.to_device(rows, name="x"), ctx.random((64, 32), name="w")
    out = ctx.empty((4, 32), name="out")
    expected = rows @ w.numpy()
    project(ctx, x, w, out)
    errors = np.abs(out.numpy() - expected).max(axis=1) / np.abs(expected).max(axis=1)
    if not (errors < 0.001).all():
        raise PreconditionNotMet(
            f"The rows are off by {', '.join(f'{error:.1%}' for error in errors)}; each must be "
            "within 0.1%. Give each row a scale of its own."
        )
    if not any(launch.name == "fc_int16" for launch in reports.summarize(ctx).launches):
        raise PreconditionNotMet("Compute the product on the card, with xdnn.fc.")
    ctx.checks.finish()
    if not ctx.checks.errors:
        ctx.note("Solved: every row is within 0.1%.")
