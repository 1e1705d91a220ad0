# device: kunlun-r200
"""Clears the padding after each sequence. XDNN refuses the full one's length of 0."""

from xpusim.devices import xdnn


def main(ctx):
    batch = ctx.random((3, 128), name="batch")
    for row, length in enumerate((100, 128, 77)):
        padding = batch.buffer + row * 128 + length
        xdnn.constant(ctx, padding, 128 - length, 0)  # fault: unchecked-status
    return batch
