# device: v100-sxm2
# puzzle: lesson-7
"""`serve` reads all the weights again for each request. Move it to the right of the ridge."""

from xpusim import kernels, puzzles


def serve(ctx, requests, weights, out):
    """Each row of `requests` is one request. Its answer, request @ weights, is a row of `out`."""
    for row in range(requests.shape[0]):
        request = requests.narrow(0, row, 1)  # as requests[row : row + 1] in NumPy
        answer = kernels.matmul(ctx, request, weights)
        ctx.copy(out.narrow(0, row, 1), answer)


def main(ctx):
    puzzles.check("lesson-7", serve, ctx)
