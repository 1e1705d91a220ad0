# device: kunlun-r200
# puzzle: lesson-4
"""`project` loses its quiet rows, which share an int16 scale with a loud one. Save them."""

from xpusim import puzzles
from xpusim.devices import enforce_success, xdnn


def project(ctx, x, w, out):
    """out = x @ w. `fc(ctx, x, w, y, m, n, k)` scales all m rows by the largest value in them."""
    (m, k), n = x.shape, w.shape[1]
    enforce_success(xdnn.fc(ctx, x, w, out, m, n, k))


def main(ctx):
    puzzles.check("lesson-4", project, ctx)
