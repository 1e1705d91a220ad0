# device: kunlun-r200
"""Takes a max buffer for each batch. The path that skips an empty one has to free it too."""

from xpusim.devices import enforce_not_null, enforce_success, xdnn
from xpusim.memory import float32


def main(ctx):
    for rows in (8, 0, 8, 0):
        x = ctx.random((rows, 64), name="x")
        x_max = ctx.malloc(ctx.spec.max_buffer_floats, float32, "x_max")  # fault: leak
        enforce_not_null(x_max)
        if x.size == 0:
            continue
        enforce_success(xdnn.findmax(ctx, x, x_max, x.size))
        ctx.free(x_max)
