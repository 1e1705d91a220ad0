"""The shapes that a tile may have."""

from functools import lru_cache
from math import prod

from xpusim.devices import InvalidArgument, ResourceExhausted
from xpusim.numerics.arithmetic import broadcast_shape
from xpusim.numerics.arrays import Shape

MAX_ELEMENTS = 2**22


@lru_cache(1024)
def common_shape(a: Shape, b: Shape) -> Shape:
    shape = broadcast_shape(a, b)
    if shape is None:
        raise InvalidArgument(f"Tiles of shapes {list(a)} and {list(b)} do not broadcast.")
    return require_size(shape)


def require_size(shape: Shape) -> Shape:
    if shape and min(shape) < 1:
        raise InvalidArgument(f"A tile cannot be empty, as {list(shape)} is; use a mask.")
    if prod(shape) > MAX_ELEMENTS:
        raise ResourceExhausted(
            f"A tile has at most {MAX_ELEMENTS:,} elements, not {list(shape)}; loop over parts."
        )
    return shape
