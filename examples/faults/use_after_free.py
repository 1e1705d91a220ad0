# device: a100-sxm4-80g
"""Grows a cache: the old block has to live until its contents are copied."""

from xpusim.devices import eigen, enforce_not_null
from xpusim.memory import float32


def main(ctx):
    old = enforce_not_null(ctx.malloc(1024, float32, "old_cache"))
    eigen.fill(ctx, old, 1)
    new = ctx.empty(2048, name="new_cache")
    eigen.fill(ctx, new, 0)
    ctx.free(old)
    ctx.copy(new.buffer.view(1024), old)  # fault: use-after-free
    return new
