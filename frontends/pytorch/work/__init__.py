"""The kernels that each ATen operator launches on a card, as descriptions of work."""

from collections.abc import Sequence

from xpusim.frontends.pytorch.work import (
    attention,
    convolutions,
    elementwise,
    indexing,
    optimizers,
    products,
    reductions,
    windows,
)
from xpusim.frontends.pytorch.work.description import DESCRIPTIONS, Call, Kernel

_REGISTERING = (attention, convolutions, indexing, products, reductions, windows)


def kernels_of(call: Call, is_pointwise: bool) -> Sequence[Kernel]:
    """An operator that nothing describes is one pass over its bytes, marked as assumed."""
    if description := DESCRIPTIONS.get(call.name):
        return description(call)
    if call.name.startswith("_foreach_"):
        return optimizers.foreach(call)
    if is_pointwise:
        return elementwise.pointwise(call)
    return [elementwise.one_pass(call, "unknown")._replace(assumed=True)]
