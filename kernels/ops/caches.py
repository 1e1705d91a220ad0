"""`append_to_cache`: new keys or values put after the old ones of sequences of unequal length."""

from dataclasses import replace

from xpusim.devices import Context
from xpusim.kernels.dispatch import register
from xpusim.kernels.enforce import enforce, enforce_like, enforce_rank
from xpusim.kernels.ops.general import EVERYWHERE, FLOATS
from xpusim.memory import Tensor, int64
from xpusim.numerics.arrays import Array, resized
from xpusim.sim.work import Streaming


@register("append_to_cache", EVERYWHERE, dtypes=FLOATS)
def append_to_cache(
    ctx: Context,
    past: Tensor,
    new: Tensor,
    lengths: Tensor,
    *,
    capacity: int,
    filled: int | None = None,
) -> Tensor:
    """A cache [batch, heads, capacity, size] in which each item's `new` entries end at its length.

    Those of `past` come before them, and zeros after. With `filled`, `past` holds that many and
    has room for the rest, so it is the result, and only the new entries are costed.
    """
    enforce_rank("past", past, "batch, heads, sequence, size")
    enforce_rank("new", new, "batch, heads, sequence, size")
    count = new.shape[2]
    enforce_like("new", new, past.dtype, resized(past.shape, 2, count), "past's, but for axis 2")
    enforce_like("lengths", lengths, int64, past.shape[:1], "one for each item of the batch")
    in_place = filled is not None
    enforce(not in_place or past.shape[2] == capacity, f"past must have room for {capacity:,}.")
    out = past if in_place else ctx.empty(resized(past.shape, 2, capacity), past.dtype, name="out")
    most = min(capacity, (past.shape[2] if filled is None else filled) + count)

    def compute(past: Array | None, new: Array, lengths: Array, out: Array) -> None:
        enforce(
            count <= lengths.min() and lengths.max() <= most,
            f"lengths run from {lengths.min()} to {lengths.max()}; with the new entries, each "
            f"must be from {count} to {most}.",
        )
        for item, end in enumerate(lengths):
            if past is not None:
                out[item, :, : end - count] = past[item, :, : end - count]
            out[item, :, end - count : end] = new[item]
            out[item, :, end:] = 0

    reads = {"past": None if in_place else past, "new": new, "lengths": lengths}
    changed = new.size if in_place else out.size
    if out.size:
        writes = {"out": replace(out.region(), coverage=changed / out.size)}
        work = Streaming(changed, out.dtype, ops=0)
        ctx.submit("append_to_cache", reads=reads, writes=writes, work=work, compute=compute)
    return out
