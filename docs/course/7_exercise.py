# device: v100-sxm2
"""`serve` reads all the weights again for each request. Move it to the right of the ridge."""

import numpy as np

from xpusim import kernels, reports
from xpusim.devices import PreconditionNotMet


def serve(ctx, requests, weights):
    """request @ weights, for a list of NumPy vectors. Gives an array with a row for each."""
    answers = []
    for request in requests:
        x = ctx.to_device(request[None, :])
        answers.append(kernels.matmul(ctx, x, weights).numpy()[0])
    return np.stack(answers)


# The check. Change only what is above this line.


def main(ctx):
    requests = np.random.default_rng(0).standard_normal((64, 2048), np.float32)
    weights = ctx.random((2048, 1024), name="weights")
    answers = serve(ctx, list(requests), weights)
    ctx.expect(ctx.to_device(answers, name="answers"), requests @ weights.numpy())
    report = reports.summarize(ctx)
    operations, memory = sum(report.operations.values()), report.memory["gm"]
    if operations < 2 * len(requests) * weights.size:
        raise PreconditionNotMet("Compute every answer on the card.")
    ridge = 15.67e12 / 900e9  # the peaks that `xpusim devices v100-sxm2` lists
    if (intensity := operations / memory.traffic_bytes) < ridge:
        raise PreconditionNotMet(
            f"That is {intensity:.1f} operations a byte, and the ridge is at {ridge:.1f}. "
            "Use each weight more often for each time that it is read."
        )
    ctx.checks.finish()
    if not ctx.checks.errors:
        ctx.note(f"Solved: {intensity:.1f} operations a byte is past the ridge.")
