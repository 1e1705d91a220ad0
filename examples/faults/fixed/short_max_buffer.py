# device: kunlun-r200
"""Finds a tensor's max. A max buffer is four floats on the K200, and longer on later cards."""

from xpusim.devices import enforce_success, xdnn


def main(ctx):
    x = ctx.random(4096, name="x")
    x_max = ctx.empty(ctx.spec.max_buffer_floats, name="x_max")
    enforce_success(xdnn.findmax(ctx, x, x_max, x.size))
    return x_max
