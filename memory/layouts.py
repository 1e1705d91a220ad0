"""Tensor layouts, and oneDNN's descriptions of how elements are stored."""

import re
from dataclasses import dataclass
from enum import IntEnum
from typing import TypeAlias

from xpusim.configs.errors import suggest
from xpusim.memory.errors import InvalidArgument
from xpusim.numerics.arrays import Array, Shape

_SPATIAL_AXES = {3: "w", 4: "hw", 5: "dhw"}
_BLOCKED_TAG = re.compile(r"nc(w|hw|dhw)(4|8|16)c", re.IGNORECASE)


class Layout(IntEnum):
    """Paddle's layouts, with its numbers."""

    ANY = 0
    NHWC = 1
    NCHW = 2
    NCDHW = 3
    NDHWC = 4
    ONEDNN = 5

    @property
    def channels_last(self) -> bool:
        return self in (Layout.NHWC, Layout.NDHWC)

    def __str__(self) -> str:
        return self.name


LayoutLike: TypeAlias = Layout | str | int

_SPELLINGS = {layout.name: layout for layout in Layout} | {
    "ANYLAYOUT": Layout.ANY,
    "ALL_LAYOUT": Layout.ANY,
    "MKLDNN": Layout.ONEDNN,
    **{str(layout.value): layout for layout in Layout},
}


def as_layout(layout: LayoutLike) -> Layout:
    """The layout for a name, in any letter case, or for Paddle's number."""
    found = _SPELLINGS.get(str(layout).strip().upper())
    if _BLOCKED_TAG.fullmatch(str(layout).strip()):
        raise InvalidArgument(
            f"{layout} is one tensor's format: give it as --layout x={layout}, and say ONEDNN here."
        )
    if found is None:
        raise InvalidArgument(
            f"Unknown layout '{layout}'. {suggest(str(layout), Layout.__members__)}"
        )
    return found


def to_channels_first(shape: Shape) -> Shape:
    """The last dimension moved to index 1; below rank 3 there is nothing to move."""
    return shape if len(shape) < 3 else (shape[0], shape[-1], *shape[1:-1])


def to_channels_last(shape: Shape) -> Shape:
    """The inverse of `to_channels_first`."""
    return shape if len(shape) < 3 else (shape[0], *shape[2:], shape[1])


@dataclass(frozen=True)
class MemoryDesc:
    """A oneDNN descriptor. `dims` are always channels-first, however the elements are stored.

    With `block` above 1 the channels are padded with zeros to a multiple of it and stored in
    innermost groups of that size, as in nChw8c.
    """

    dims: Shape
    channels_last: bool = False
    block: int = 1

    def __post_init__(self) -> None:
        if (self.channels_last or self.block > 1) and len(self.dims) not in _SPATIAL_AXES:
            raise InvalidArgument(
                f"Blocked and channels-last formats need rank 3, 4 or 5, not {list(self.dims)}."
            )
        if self.block < 1 or (self.channels_last and self.block > 1):
            raise InvalidArgument("A format is channels-last or has a positive block, not both.")

    @property
    def tag(self) -> str:
        """oneDNN's name for the format."""
        spatial = _SPATIAL_AXES.get(len(self.dims))
        if spatial is None:
            return "abcdefghijkl"[: len(self.dims)]
        if self.block > 1:
            return f"nC{spatial}{self.block}c"
        return f"n{spatial}c" if self.channels_last else f"nc{spatial}"

    @property
    def stored_shape(self) -> Shape:
        """The shape of the elements as they lie in memory, padding included."""
        if self.block > 1:
            batch, channels, *spatial = self.dims
            return (batch, -(-channels // self.block), *spatial, self.block)
        return to_channels_last(self.dims) if self.channels_last else self.dims

    @property
    def stored_layout(self) -> Layout:
        """The plain layout that stores the same bytes; ONEDNN for a blocked format."""
        if self.block > 1:
            return Layout.ONEDNN
        return Layout.NHWC if self.channels_last else Layout.NCHW

    def unpack(self, stored: Array) -> Array:
        """The values in `dims` order, from an array of `stored_shape`."""
        axes = tuple(range(stored.ndim))
        if self.block > 1:
            batch, groups, *spatial, block = stored.shape
            grouped = stored.transpose(0, 1, axes[-1], *axes[2:-1])
            return grouped.reshape(batch, groups * block, *spatial)[:, : self.dims[1]]
        return stored.transpose(to_channels_first(axes)) if self.channels_last else stored

    def pack(self, values: Array, stored: Array) -> None:
        """Write values given in `dims` order into an array of `stored_shape`."""
        if self.block == 1:
            self.unpack(stored)[...] = values
            return
        stored[...] = 0
        for lane in range(self.block):
            channels = values[:, lane :: self.block]
            stored[:, : channels.shape[1], ..., lane] = channels


def resolve_layout(layout: LayoutLike | None, shape: Shape) -> Layout | MemoryDesc | None:
    """What a user's layout argument means for a shape: a plain layout, a descriptor or nothing."""
    if layout is None:
        return None
    if blocked := _BLOCKED_TAG.fullmatch(str(layout).strip()):
        if len(blocked[1]) != len(shape) - 2:
            raise InvalidArgument(f"{layout} needs rank {len(blocked[1]) + 2}, not {list(shape)}.")
        return MemoryDesc(shape, block=int(blocked[2]))
    plain = as_layout(layout)
    if plain is Layout.ONEDNN:
        return MemoryDesc(shape or (1,))
    return None if plain is Layout.ANY else plain
