# device: kunlun-r200
"""Runs a pipeline's second stage on activations that another card made."""

from xpusim import devices
from xpusim.devices import enforce_success, xdnn


def main(ctx):
    first_card = devices.create("kunlun-r200")
    x = first_card.random((64, 32), name="x")
    x = ctx.to_device(x.numpy(), name="x")
    out = ctx.empty((32, 64), name="out")
    enforce_success(xdnn.transpose(ctx, x, out, (64, 32), (1, 0)))
    return out
