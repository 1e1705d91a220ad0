# device: t4
"""Stages blocks of rows. 128 KiB of them fit an A100's shared memory, but not a T4's."""

from xpusim.kernels import tiles as tl

ROWS = 128


@tl.kernel
def stage(x, out):
    rows = tl.ds(tl.program_id(0) * ROWS, ROWS)
    staged = tl.shared((ROWS, 256), name="staged")  # fault: on-chip-overflow in program 0
    tl.copy(staged, x.at[rows]).wait()
    out[rows] = staged[:]


def main(ctx):
    x, out = ctx.random((256, 256), name="x"), ctx.empty((256, 256), name="out")
    stage[256 // ROWS](ctx, x, out)
    return out
