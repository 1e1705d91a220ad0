"""`append`: a concatenation whose first part is already in place."""

from collections.abc import Sequence

from xpusim.devices import Context
from xpusim.devices.vendor import slicing
from xpusim.kernels.dispatch import register
from xpusim.kernels.enforce import enforce, enforce_like
from xpusim.kernels.ops.general import ANY_TYPE, EVERYWHERE
from xpusim.kernels.ops.movement import existing_axis
from xpusim.kernels.registry import reads_views
from xpusim.memory import Tensor
from xpusim.numerics.arrays import resized


@register("append", EVERYWHERE, dtypes=ANY_TYPE)
@reads_views("x", "entries")
def append(ctx: Context, x: Tensor, entries: Sequence[Tensor], *, axis: int = 0) -> Tensor:
    """x itself, with a list of tensors written over its last positions along an axis."""
    tensors = [entries] if isinstance(entries, Tensor) else entries
    axis = existing_axis(axis, x)
    for i, each in enumerate(tensors):
        enforce_like(f"entries[{i}]", each, x.dtype)
        enforce(
            each.ndim == x.ndim and resized(each.shape, axis, 0) == resized(x.shape, axis, 0),
            f"x, {list(x.shape)}, and entries[{i}], {list(each.shape)}, may differ only along "
            f"axis {axis}.",
        )
    length, room = sum(each.shape[axis] for each in tensors), x.shape[axis]
    enforce(length <= room, f"The entries take {length:,} positions, and x has only {room:,}.")
    end = x.narrow(axis, room - length, length)
    slicing.concat(ctx, [each.region() for each in tensors], end.region(), axis)
    return x
