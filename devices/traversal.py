"""The work of an elementwise launch, which depends on the order its operands lie in memory."""

from functools import lru_cache
from math import prod

from xpusim.memory.buffer import Region
from xpusim.memory.dtypes import DType
from xpusim.memory.strides import Strided
from xpusim.sim.work import Permutation, Streaming

# An element that is staged on chip is stored there and loaded again.
_STAGING_OPS = 2
_streaming = lru_cache(maxsize=1024, typed=True)(Streaming)


def elementwise_work(
    dtype: DType, ops: float, out: Region | Strided, *inputs: Region | Strided
) -> Streaming | Permutation:
    """One pass in the order of `out`, to whose shape the inputs broadcast.

    An input that lies in another order is staged on chip as a transpose's is.
    """
    for region in (out, *inputs):
        if region.strides is not None:
            break
    else:
        return _streaming(prod(out.shape), dtype, ops)
    walk, crossed = Strided.of(out.shape, out.strides).memory_order(), []
    for region in inputs:
        walked = Strided.of(region.shape, region.strides).broadcast_to(out.shape).permute(walk)
        if (order := walked.memory_order()) != tuple(sorted(order)):
            crossed.append((walked.permute(order).shape, tuple(map(order.index, sorted(order)))))
    if not crossed:
        return Streaming(prod(out.shape), dtype, ops)
    # One whose innermost axis moves is the dearest, so it sets the tiles.
    shape, axes = min(crossed, key=lambda each: each[1][-1])
    return Permutation(shape, axes, dtype, ops + _STAGING_OPS * (len(crossed) - 1))
