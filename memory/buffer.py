"""Typed pointers into device memory, and the regions that launches touch through them."""

import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from typing import Protocol, SupportsIndex, TypeAlias

import numpy as np

from xpusim.configs import DeviceSpec
from xpusim.memory.allocation import Allocation
from xpusim.memory.dtypes import DType, DTypeLike, as_dtype
from xpusim.memory.errors import InvalidArgument
from xpusim.memory.layouts import Layout
from xpusim.memory.ranges import MAX_RUNS, Extent
from xpusim.memory.strides import runs, span_bytes
from xpusim.numerics.arrays import Array, Shape

ShapeLike: TypeAlias = SupportsIndex | Iterable[SupportsIndex]
MAX_RANK = 32
MAX_ELEMENTS = 2**59


def _integers(shape: ShapeLike) -> Shape:
    try:
        dims = tuple(
            map(operator.index, shape if isinstance(shape, (tuple, Iterable)) else [shape])
        )
    except TypeError:
        raise InvalidArgument(f"A shape or count is made of integers, not {shape!r}.") from None
    if len(dims) > MAX_RANK or (dims and min(dims) < 0):
        raise InvalidArgument(
            f"Shapes and strides have at most {MAX_RANK} values, none negative, not {list(dims)}."
        )
    return dims


def as_shape(shape: ShapeLike) -> Shape:
    """A shape of Python integers, which cannot overflow."""
    if type(shape) is tuple and len(shape) <= MAX_RANK:
        for dim in shape:
            if type(dim) is not int or dim < 1:
                break
        else:
            if prod(shape) < MAX_ELEMENTS:
                return shape  # as nearly all are, and this is asked for every operand
    dims = _integers(shape)
    if prod(filter(None, dims)) >= MAX_ELEMENTS:
        raise InvalidArgument(f"{list(dims)} is too large for 64-bit addresses.")
    return dims


class Owner(Protocol):
    """The context that made a buffer, as far as reading it back needs."""

    @property
    def spec(self) -> DeviceSpec: ...

    def to_host(self, source: "Region") -> Array: ...


class StorageRef:
    """The reference to an allocation that all its pointers share. Its end calls `on_drop`."""

    __slots__ = ("allocation", "on_drop", "owner")

    def __init__(
        self, allocation: Allocation, owner: Owner, on_drop: Callable[[Allocation], None] | None
    ) -> None:
        self.allocation = allocation
        self.owner = owner
        self.on_drop = on_drop

    def __del__(self) -> None:
        self.allocation.storage = None
        if self.on_drop is not None:
            self.on_drop(self.allocation)


# These never change, but a frozen dataclass is several times slower to make.
@dataclass(unsafe_hash=True, slots=True, repr=False)
class Buffer:
    """A typed pointer. Arithmetic on it is unchecked, as in C, but a launch checks its bounds."""

    ref: StorageRef
    dtype: DType
    byte_offset: int = 0

    @property
    def allocation(self) -> Allocation:
        return self.ref.allocation

    @property
    def level(self) -> str:
        """The memory it lies in, such as `l3` or `gm`."""
        return self.allocation.level

    @property
    def address(self) -> int:
        return self.allocation.address + self.byte_offset

    @property
    def size(self) -> int:
        """The elements between here and the end of the allocation."""
        return max(0, self.allocation.nbytes - self.byte_offset) // self.dtype.itemsize

    def __add__(self, elements: SupportsIndex) -> "Buffer":
        offset = self.byte_offset + operator.index(elements) * self.dtype.itemsize
        return Buffer(self.ref, self.dtype, offset)

    def __sub__(self, elements: SupportsIndex) -> "Buffer":
        return self + -operator.index(elements)

    def reinterpret(self, dtype: DTypeLike) -> "Buffer":
        """The same address as another type: C++'s `reinterpret_cast`."""
        return Buffer(self.ref, as_dtype(dtype), self.byte_offset)

    def view(
        self,
        shape: ShapeLike,
        strides: ShapeLike | None = None,
        layout: Layout | None = None,
    ) -> "Region":
        """A `Region` of this shape at this pointer. Strides count elements; default row-major."""
        dims = as_shape(shape)
        steps = None if strides is None else _integers(strides)
        if steps is not None and len(steps) != len(dims):
            raise InvalidArgument(f"Shape {list(dims)} needs {len(dims)} strides: {list(steps)}.")
        return Region(self, dims, steps, layout)

    def numpy(self) -> Array:
        """Wait for, and copy to the host, everything from here to the allocation's end."""
        return self.view(self.size).numpy()

    def __repr__(self) -> str:
        name = self.allocation.name
        return f"Buffer('{name}', {self.dtype}[{self.size}], {self.level} {self.address:#x})"


@dataclass(unsafe_hash=True, slots=True)
class Region:
    """The elements that a launch reads or writes, and the `layout` that it expects of them."""

    buffer: Buffer
    shape: Shape
    strides: Shape | None = None
    layout: Layout | None = None
    # The share of it that is fetched, where a window's stride skips the rest.
    coverage: float = 1.0

    @property
    def dtype(self) -> DType:
        return self.buffer.dtype

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def span_bytes(self) -> int:
        """From the first byte touched to just past the last."""
        if self.strides is None:
            return prod(self.shape) * self.buffer.dtype.itemsize
        return span_bytes(self.shape, self.strides, self.buffer.dtype.itemsize)

    @property
    def in_bounds(self) -> bool:
        start, span = self.buffer.byte_offset, self.span_bytes
        return span == 0 or (start >= 0 and start + span <= self.buffer.ref.allocation.nbytes)

    def extent(self, max_runs: int = MAX_RUNS) -> Extent:
        """The bytes touched, counted from the start of the allocation."""
        if self.strides is None:
            return Extent(self.buffer.byte_offset, self.buffer.byte_offset + self.span_bytes)
        return Extent.strided(
            self.buffer.byte_offset, *runs(self.shape, self.strides, self.dtype.itemsize), max_runs
        )

    @property
    def row_major(self) -> bool:
        """Whether its elements follow one another in memory, in order."""
        return self.strides is None or all(
            dim == 1 or step == prod(self.shape[axis + 1 :])
            for axis, (dim, step) in enumerate(zip(self.shape, self.strides, strict=True))
        )

    def rebound(self, bind: Callable[[Buffer], Buffer]) -> "Region":
        """The same elements of other buffers."""
        return Region(bind(self.buffer), self.shape, self.strides, self.layout, self.coverage)

    def array(self) -> Array:
        """The storage itself. Only a launch's computation may touch it."""
        return self.array_over(self.buffer.ref.allocation.bytes(), self.buffer.byte_offset)

    def array_over(self, storage: Array, offset: int) -> Array:
        if 0 in self.shape:
            return np.empty(self.shape, self.dtype.numpy)
        strides = self.strides and [step * self.dtype.itemsize for step in self.strides]
        return np.ndarray(self.shape, self.buffer.dtype.numpy, storage, offset, strides)

    def numpy(self) -> Array:
        """Wait for these elements and copy them to the host."""
        return self.buffer.ref.owner.to_host(self)


@dataclass(unsafe_hash=True, slots=True)
class Selection(Region):
    """A row-major region of which only the parts that an index chooses are read.

    `locate` turns the values of `index`, if there is one, into arrays that index the leading axes.
    """

    index: Region | None = field(kw_only=True)
    locate: Callable[..., Sequence[Array]] = field(kw_only=True)

    @classmethod
    def of(
        cls,
        whole: Region,
        coverage: float,
        index: Region | None,
        locate: Callable[..., Sequence[Array]],
    ) -> "Selection":
        return cls(
            whole.buffer, whole.shape, None, whole.layout, coverage, index=index, locate=locate
        )

    def rebound(self, bind: Callable[[Buffer], Buffer]) -> Region:
        index = self.index and self.index.rebound(bind)
        return replace(self, buffer=bind(self.buffer), index=index)

    def chosen(self, index: Array | None) -> Extent | None:
        """The bytes read for these values of the index. Negative positions count from the end."""
        positions = self.locate(index)
        run = prod(self.shape[len(positions) :]) * self.dtype.itemsize
        parts = np.ravel_multi_index(tuple(positions), self.shape[: len(positions)], mode="wrap")
        starts = self.buffer.byte_offset + run * np.ravel(parts)
        return Extent.union(starts, starts + run) if starts.size else None


@dataclass(unsafe_hash=True, slots=True)
class Footprint(Region):
    """A buffer, of which only some bytes are touched."""

    touched: Extent = field(kw_only=True)

    def extent(self, max_runs: int = MAX_RUNS) -> Extent:
        return self.touched
