# device: v100-sxm2
# puzzle: lesson-7
"""A solution to exercise 7."""

from xpusim import kernels, puzzles


def serve(ctx, requests, weights, out):
    """Each row of `requests` is one request. Its answer, request @ weights, is a row of `out`."""
    ctx.copy(out, kernels.matmul(ctx, requests, weights))


def main(ctx):
    puzzles.check("lesson-7", serve, ctx)
