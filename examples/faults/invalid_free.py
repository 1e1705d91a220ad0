# device: kunlun-r200
"""Walks a table with a cursor. Only the pointer that malloc gave can be freed."""

from xpusim.devices import enforce_not_null, enforce_success, xdnn
from xpusim.memory import float32


def main(ctx):
    table = enforce_not_null(ctx.malloc(4 * 256, float32, "table"))
    cursor = table
    for row in range(4):
        enforce_success(xdnn.constant(ctx, cursor, 256, row))
        cursor += 256
    ctx.free(cursor)  # fault: invalid-free
