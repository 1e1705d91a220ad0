# device: kunlun-r200
# puzzle: lesson-4
"""A solution to exercise 4."""

from xpusim import puzzles
from xpusim.devices import enforce_success, xdnn


def project(ctx, x, w, out):
    """out = x @ w. `fc(ctx, x, w, y, m, n, k)` scales all m rows by the largest value in them."""
    (m, k), n = x.shape, w.shape[1]
    for row in range(m):
        enforce_success(xdnn.fc(ctx, x.buffer + row * k, w, out.buffer + row * n, 1, n, k))


def main(ctx):
    puzzles.check("lesson-4", project, ctx)
