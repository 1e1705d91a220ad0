# device: a100-sxm4-80g
"""A solution to exercise 6."""

from xpusim import reports
from xpusim.devices import PreconditionNotMet
from xpusim.kernels import tiles as tl

SIZE, TILE = 128, 32


@tl.kernel
def add_transposed(x, y, out):
    """out = x + y.T"""
    top = tl.program_id(0) * TILE
    left = tl.program_id(1) * TILE
    i, j = tl.arange(TILE)[:, None], tl.arange(TILE)[None, :]
    straight = x[top + i, left + j]
    stage = tl.shared((TILE, TILE + 1), y.dtype)
    stage[i, j] = y[left + i, top + j]
    tl.barrier()
    turned = stage[j, i]
    out[top + i, left + j] = straight + turned


# The check. Change only what is above this line.


def main(ctx):
    x, y = (ctx.random((SIZE, SIZE), seed=seed, name=name) for seed, name in enumerate("xy"))
    out = ctx.empty((SIZE, SIZE), name="out")
    expected = x.numpy() + y.numpy().T
    add_transposed[SIZE // TILE, SIZE // TILE](ctx, x, y, out)
    ctx.expect(out, expected)
    for line in reports.summarize(ctx).launches[0].kernel.lines:
        if (sectors := line.sectors_per_request or 0) > 4:
            raise PreconditionNotMet(
                f"Line {line.line} touches {sectors:g} sectors a request, where 4 would do."
            )
        if (ways := line.bank_conflicts or 1) > 1:
            raise PreconditionNotMet(f"Line {line.line} has a {ways:g}-way bank conflict.")
    ctx.checks.finish()
    if not ctx.checks.errors:
        ctx.note("Solved: every access is coalesced, and no bank is in conflict.")
