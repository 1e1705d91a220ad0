"""Tensors: a buffer with a shape and a layout."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from math import prod

import numpy as np

from xpusim.memory.buffer import Buffer, Region, ShapeLike, as_shape
from xpusim.memory.dtypes import DType, DTypeLike, as_dtype
from xpusim.memory.errors import InvalidArgument, PreconditionNotMet
from xpusim.memory.layouts import Layout, LayoutLike, MemoryDesc, resolve_layout
from xpusim.numerics.arrays import Array, Shape


@dataclass(slots=True, eq=False, repr=False)
class Tensor:
    """A dense tensor. Its memory goes back to the device when the last reference to it does.

    `format` is a plain layout, a oneDNN descriptor, or None where nobody has stated one.
    `lod` holds Paddle's level-of-detail offsets, the outermost level first.
    """

    shape: Shape
    dtype: DType
    storage: Buffer | None = None
    format: Layout | MemoryDesc | None = None
    lod: tuple[Shape, ...] = ()
    strides: Shape | None = None

    @classmethod
    def uninitialized(
        cls, shape: ShapeLike, dtype: DTypeLike, layout: LayoutLike | None = None
    ) -> "Tensor":
        """A tensor with dimensions but no memory."""
        dims = as_shape(shape)
        return cls(dims, as_dtype(dtype), None, resolve_layout(layout, dims))

    @property
    def initialized(self) -> bool:
        return self.storage is not None

    @property
    def buffer(self) -> Buffer:
        if self.storage is None:
            raise PreconditionNotMet("The tensor holds no memory: allocate or upload it first.")
        return self.storage

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def layout(self) -> Layout:
        """As in Paddle, a tensor is NCHW until something says otherwise."""
        if isinstance(self.format, MemoryDesc):
            return Layout.ONEDNN
        return self.format or Layout.NCHW

    def region(self) -> Region:
        """All of its elements as they are stored, for a launch."""
        if isinstance(self.format, MemoryDesc):
            return Region(self.buffer, self.format.stored_shape, None, self.format.stored_layout)
        return Region(self.buffer, self.shape, self.strides, self.format)

    def reshape(self, shape: ShapeLike) -> "Tensor":
        """The same memory under another shape, with no stated layout."""
        dims = as_shape(shape)
        if prod(dims) != self.size or self.layout is Layout.ONEDNN:
            raise InvalidArgument(f"Cannot view {self!r} as {list(dims)}.")
        return Tensor(dims, self.dtype, self.storage)

    def with_layout(self, layout: LayoutLike | None) -> "Tensor":
        """The same memory under another label; no element moves."""
        return replace(self, format=resolve_layout(layout, self.shape))

    def with_lod(self, lod: Sequence[Sequence[int]]) -> "Tensor":
        """The same memory as a LoD tensor."""
        levels = tuple(as_shape(level) for level in lod)
        end = self.shape[0] if self.shape else 0
        for level in reversed(levels):
            if (
                not level
                or (level[0], level[-1]) != (0, end)
                or any(a > b for a, b in pairwise(level))
            ):
                raise InvalidArgument(f"LoD level {list(level)} must rise from 0 to {end}.")
            end = len(level) - 1
        return replace(self, lod=levels)

    def numpy(self) -> Array:
        """Wait for the values and copy them to the host, in the order of `shape`."""
        return self.unpack(self.region().numpy())

    def unpack(self, stored: Array) -> Array:
        """Its values in the order of `shape`, from a copy of its region."""
        if isinstance(self.format, MemoryDesc):
            return np.ascontiguousarray(self.format.unpack(stored)).reshape(self.shape)
        return stored

    def __repr__(self) -> str:
        layout = self.format.tag if isinstance(self.format, MemoryDesc) else self.layout
        place = self.storage.level if self.storage else "uninitialised"
        return f"Tensor({self.dtype}{list(self.shape)}, {layout}, {place})"


@dataclass(frozen=True, slots=True, eq=False)
class SelectedRows:
    """Some rows of a tensor that is `height` rows tall; `value` holds them in order."""

    rows: Sequence[int]
    height: int
    value: Tensor

    def __post_init__(self) -> None:
        if self.value.shape[:1] != (len(self.rows),):
            raise InvalidArgument(f"{len(self.rows)} rows do not match {self.value!r}.")
        if any(not 0 <= row < self.height for row in self.rows):
            raise InvalidArgument(f"Every selected row must lie in [0, {self.height}).")
