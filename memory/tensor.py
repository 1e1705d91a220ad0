"""Tensors: a buffer with a shape, strides and a layout."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from math import prod

import numpy as np

from xpusim.memory.buffer import Buffer, Region, ShapeLike, as_shape
from xpusim.memory.dtypes import DType, DTypeLike, as_dtype, uint8
from xpusim.memory.errors import InvalidArgument, PreconditionNotMet
from xpusim.memory.layouts import Layout, LayoutLike, MemoryDesc, resolve_layout
from xpusim.memory.strides import Strided
from xpusim.numerics.arithmetic import broadcast_shape
from xpusim.numerics.arrays import Array, Shape

COPY_HINT = "Copy the view first: dense = ctx.empty(x.shape, x.dtype); ctx.copy(dense, x)."


@dataclass(slots=True, eq=False, repr=False)
class Tensor:
    """A tensor, or a view of one. Its memory is freed when the last reference to it goes.

    `format` is a plain layout, a oneDNN descriptor, or None where nobody has stated one.
    `lod` holds Paddle's level-of-detail offsets, the outermost level first.
    `strides` are in elements, and are None where it is contiguous.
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
        return self.dtype.nbytes(self.size)

    @property
    def layout(self) -> Layout:
        """As in Paddle, a tensor is NCHW until something says otherwise."""
        if isinstance(self.format, MemoryDesc):
            return Layout.ONEDNN
        return self.format or Layout.NCHW

    @property
    def is_contiguous(self) -> bool:
        return self.strides is None or self.strided.is_contiguous

    @property
    def strided(self) -> Strided:
        return Strided.of(self.shape, self.strides)

    def region(self) -> Region:
        """The `Region` of all its elements, for a launch to declare that it reads or writes."""
        if isinstance(self.format, MemoryDesc):
            return Region(self.buffer, self.format.stored_shape, None, self.format.stored_layout)
        if self.dtype.per_byte > 1:
            return Region(self.buffer.reinterpret(uint8), (self.nbytes,))
        return Region(self.buffer, self.shape, self.strides, self.format)

    def reshape(self, shape: ShapeLike) -> "Tensor":
        """The same memory under another shape, with no stated layout."""
        dims = as_shape(shape)
        if prod(dims) != self.size or self.layout is Layout.ONEDNN:
            raise InvalidArgument(f"Cannot view {self!r} as {list(dims)}.")
        if self.strides is None:
            return Tensor(dims, self.dtype, self.storage)
        if (view := self.strided.reshape(dims)) is None:
            raise InvalidArgument(f"No strides show {self!r} as {list(dims)}. {COPY_HINT}")
        return self.as_strided(view)

    def permute(self, axes: Sequence[int]) -> "Tensor":
        """A view, with no stated layout, whose axis i is axis `axes[i]` of this tensor."""
        order = [self._axis(axis) for axis in axes]
        if sorted(order) != list(range(self.ndim)):
            raise InvalidArgument(f"{list(axes)} must name each axis of {self!r} once.")
        return self.as_strided(self.strided.permute(order))

    def narrow(self, axis: int, start: int, length: int, step: int = 1) -> "Tensor":
        """A view of `length` positions along an axis, from `start` on and `step` apart."""
        axis = self._axis(axis)
        start, length, step = map(_integer, (start, length, step))
        end = start + (length - 1) * step + 1 if length else start
        if min(start, length, step - 1) < 0 or end > self.shape[axis]:
            raise InvalidArgument(
                f"Axis {axis} of {self!r} does not hold {length:,} positions from {start:,} in "
                f"steps of {step:,}; none may be negative, and the step is at least 1."
            )
        view = self.as_strided(self.strided.narrow(axis, range(start, end, step)))
        view.format = self.format
        return view

    def broadcast_to(self, shape: ShapeLike) -> "Tensor":
        """A view, with no stated layout, that repeats this tensor as NumPy's broadcasting does."""
        dims = as_shape(shape)
        if broadcast_shape(self.shape, dims) != dims:
            raise InvalidArgument(
                f"{self!r} does not broadcast to {list(dims)}: counted from the right, each of its "
                "dimensions must be the same or 1."
            )
        return self.as_strided(self.strided.broadcast_to(dims))

    def as_strided(self, view: Strided) -> "Tensor":
        """Any view of its memory, with the offset counted from its first element."""
        if isinstance(self.format, MemoryDesc):
            raise InvalidArgument(f"{self!r} has no strides; convert it with transfer_layout.")
        if self.dtype.per_byte > 1:
            raise InvalidArgument(f"{self!r} is packed, so it has no views; cast it first.")
        storage = self.storage and self.storage + view.offset
        return Tensor(view.shape, self.dtype, storage, strides=view.tensor_strides)

    def with_layout(self, layout: LayoutLike | None) -> "Tensor":
        """A tensor on the same memory that is labelled with another layout. No element moves."""
        form = resolve_layout(layout, self.shape)
        if isinstance(form, MemoryDesc) and not self.is_contiguous:
            raise InvalidArgument(f"A oneDNN format cannot describe {self!r}. {COPY_HINT}")
        return replace(self, format=form)

    def with_lod(self, lod: Sequence[Sequence[int]]) -> "Tensor":
        """A tensor on the same memory, with Paddle's offsets of sequences (level of detail)."""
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
        return self.dtype.loaded(stored, self.shape)

    def __repr__(self) -> str:
        layout = self.format.tag if isinstance(self.format, MemoryDesc) else self.layout
        place = self.storage.level if self.storage else "uninitialised"
        strides = "" if self.strides is None else f", strides {list(self.strides)}"
        return f"Tensor({self.dtype}{list(self.shape)}{strides}, {layout}, {place})"

    def _axis(self, axis: int) -> int:
        if not -self.ndim <= _integer(axis) < self.ndim:
            raise InvalidArgument(f"{self!r} has no axis {axis}.")
        return _integer(axis) % self.ndim


def _integer(value: int) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise InvalidArgument(f"A view's axes and positions are integers, not {value!r}.") from None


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
