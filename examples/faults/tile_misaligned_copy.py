# device: a100-sxm4-80g
"""Copies rows of 30 floats. Every other one starts 8 bytes past a multiple of 16."""

from xpusim.kernels import tiles as tl

PITCH = 30


@tl.kernel
def row_sums(x, out):
    row, staged = tl.program_id(0), tl.shared(30, name="staged")
    tl.copy(staged, x.at[row, :30]).wait()  # fault: misaligned in program 1
    out[row] = tl.sum(staged[:])


def main(ctx):
    x, out = ctx.random((4, PITCH), name="x"), ctx.empty(4, name="out")
    row_sums[4](ctx, x, out)
    return out
