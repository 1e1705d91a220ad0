# device: a100-sxm4-80g
"""Computes offsets into a table with very long rows. From row 3 on, they pass 2**31."""

from xpusim.kernels import tiles as tl

PITCH = 800_000_000


@tl.kernel
def offsets(out):
    row = tl.program_id(0)
    start = row * PITCH + tl.arange(32)  # fault: int32-overflow in program 3
    out[row] = start


def main(ctx):
    out = ctx.empty((4, 32), "int64", name="out")
    offsets[4](ctx, out)
    return out
