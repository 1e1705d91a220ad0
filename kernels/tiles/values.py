"""Tiles: small arrays that live in a program's registers."""

from collections.abc import Callable
from math import prod
from typing import Any, TypeAlias

import numpy as np

from xpusim.devices import InvalidArgument, PreconditionNotMet
from xpusim.devices.numerics.activations import EXP_OPS, SPECIAL_OPS
from xpusim.devices.numerics.arithmetic import broadcast_shape
from xpusim.kernels.tiles.running import CURRENT, current, line
from xpusim.kernels.tiles.scalars import INT32_MAX, INT32_MIN, is_wide, report_overflow
from xpusim.memory.buffer import as_shape
from xpusim.memory.dtypes import (
    Array,
    DType,
    DTypeLike,
    Shape,
    as_dtype,
    bool_,
    float32,
    int32,
    int64,
)
from xpusim.memory.sites import Site
from xpusim.sim.programs import Arithmetic

Number: TypeAlias = bool | int | float
Operand: TypeAlias = "Tile | Number"

MAX_ELEMENTS = 2**22
COMPARISONS = (np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal)
_GROWING = (np.add, np.subtract, np.multiply, np.left_shift)
_OPS: dict[np.ufunc, int] = {
    np.true_divide: 1 + SPECIAL_OPS,
    np.floor_divide: 4 * SPECIAL_OPS,
    np.remainder: 4 * SPECIAL_OPS,
    np.power: 2 * EXP_OPS,
}


def _binary(ufunc: np.ufunc, swapped: bool = False) -> Callable[["Tile", Any], Any]:
    def method(self: "Tile", other: Any) -> Any:
        if isinstance(other, np.generic):
            other = other.item()
        if not isinstance(other, (Tile, int, float)):
            return NotImplemented
        return self.combine(ufunc, other, swapped)

    return method


class Tile:
    """Operators work as NumPy's do, but numbers take the tile's type, and integers the float's.

    In an estimate `values` is None for a tile that comes `from_memory`. `origin` is the read of
    shared memory that gave it, if one did.
    """

    __slots__ = ("_values", "dtype", "from_memory", "origin", "shape")
    __array_ufunc__ = None  # NumPy's functions would compute at no cost
    __hash__ = None  # type: ignore[assignment]

    def __init__(
        self,
        values: Array | None,
        shape: Shape,
        dtype: DType,
        from_memory: bool = False,
        origin: Callable[[], None] | None = None,
    ) -> None:
        self._values = values
        self.shape = shape
        self.dtype = dtype
        self.from_memory = from_memory
        self.origin = origin

    @property
    def values(self) -> Array | None:
        return self._values

    def deciding(self, what: str) -> Array:
        """Its values, where they decide an address, a mask or a branch."""
        values = self.values
        if self.from_memory and (running := CURRENT.get()):
            running.data_dependent = running.data_dependent or Site(*line())
            if values is None:
                raise PreconditionNotMet(
                    f"{what} of {running.name} depends on data, at {Site(*line())}, so it cannot "
                    "be estimated from shapes. Use `xpusim run`, with typical inputs."
                )
        assert values is not None
        return values

    def combine(self, ufunc: np.ufunc, other: Operand, swapped: bool = False) -> "Tile":
        dtype = common_type(self, other)
        if ufunc is np.true_divide and not dtype.is_float:
            dtype = float32
        elif dtype is bool_ and ufunc in _GROWING:
            dtype = int32
        shape = common_shape(self.shape, other.shape) if isinstance(other, Tile) else self.shape
        # int32 arithmetic is done in 64 bits, to see whether it overflows.
        wide = int64 if dtype is int32 and ufunc in _GROWING else dtype
        a, b, values = values_as(self, wide), values_as(other, wide), None
        if a is not None and b is not None:
            values = np.asarray(ufunc(b, a) if swapped else ufunc(a, b))
            if wide is not dtype:
                values = _narrowed(values)
                dtype = int32 if values.itemsize == 4 else int64
        from_memory = self.from_memory or (isinstance(other, Tile) and other.from_memory)
        if from_memory or dtype.is_float:
            charge(shape, dtype, _OPS.get(ufunc, 1))
        return Tile(values, shape, bool_ if ufunc in COMPARISONS else dtype, from_memory)

    def rearranged(self, move: Callable[[Array], Array]) -> "Tile":
        """The same elements in another shape or order, which is free."""
        values = self.values
        moved = move(np.broadcast_to(0, self.shape) if values is None else values)
        require_size(moved.shape)
        kept = None if values is None else np.asarray(moved)
        return Tile(kept, moved.shape, self.dtype, self.from_memory, self.origin)

    def to(self, dtype: DTypeLike) -> "Tile":
        """Converted to another type. Floats become integers by rounding toward zero."""
        element = as_dtype(dtype)
        if element is self.dtype:
            return self
        if self.from_memory:
            charge(self.shape, max(element, self.dtype, key=lambda each: each.itemsize), 1)
        return Tile(values_as(self, element), self.shape, element, self.from_memory, self.origin)

    def reshape(self, *shape: Any) -> "Tile":
        return self.rearranged(lambda values: values.reshape(*shape))

    def broadcast_to(self, *shape: Any) -> "Tile":
        dims = as_shape(shape[0] if len(shape) == 1 else shape)
        return self.rearranged(lambda values: np.broadcast_to(values, dims))

    @property
    def T(self) -> "Tile":
        return self.rearranged(np.transpose)

    def __getitem__(self, key: Any) -> "Tile":
        parts = key if isinstance(key, tuple) else (key,)
        if any(isinstance(part, Tile) for part in parts):
            raise InvalidArgument(
                "A tile is indexed by None, slices and numbers. To gather from it, store it in "
                "tiles.shared memory and index that."
            )
        return self.rearranged(lambda values: np.asarray(values[key]))

    def item(self) -> Any:
        """The Python number in a tile of one element, for a branch or a loop's bound."""
        if prod(self.shape) != 1:
            raise InvalidArgument(
                f"A tile of shape {list(self.shape)} is not one number. Use tiles.where or a mask "
                "in place of `if`, & and | in place of `and` and `or`, or reduce it first."
            )
        values = self.deciding("A branch or a loop")
        if self.from_memory and (running := CURRENT.get()):
            running.ordering.branch()
        return values.item()

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __index__(self) -> int:
        if self.dtype.is_float:
            raise InvalidArgument(f"A {self.dtype} tile is no index; convert it with .to(int32).")
        return int(self.item())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.deciding("An array"), dtype)

    def __repr__(self) -> str:
        values = self.values
        shown = "(no values in an estimate)" if values is None else values
        return f"{self.dtype}{list(self.shape)} {shown}"

    def __format__(self, spec: str) -> str:
        values = self.values
        if spec and values is not None and values.size == 1:
            return format(values.item(), spec)
        return repr(self)

    def __neg__(self) -> "Tile":
        return self.combine(np.multiply, -1)

    def __abs__(self) -> "Tile":
        return mapped(self, np.abs, self.dtype, 1)

    def __invert__(self) -> "Tile":
        return self.combine(np.bitwise_xor, True if self.dtype is bool_ else -1)

    __add__ = __radd__ = _binary(np.add)
    __mul__ = __rmul__ = _binary(np.multiply)
    __and__ = __rand__ = _binary(np.bitwise_and)
    __or__ = __ror__ = _binary(np.bitwise_or)
    __xor__ = __rxor__ = _binary(np.bitwise_xor)
    __sub__, __rsub__ = _binary(np.subtract), _binary(np.subtract, True)
    __truediv__, __rtruediv__ = _binary(np.true_divide), _binary(np.true_divide, True)
    __floordiv__, __rfloordiv__ = _binary(np.floor_divide), _binary(np.floor_divide, True)
    __mod__, __rmod__ = _binary(np.remainder), _binary(np.remainder, True)
    __pow__, __rpow__ = _binary(np.power), _binary(np.power, True)
    __lshift__, __rlshift__ = _binary(np.left_shift), _binary(np.left_shift, True)
    __rshift__, __rrshift__ = _binary(np.right_shift), _binary(np.right_shift, True)
    __lt__, __le__ = _binary(np.less), _binary(np.less_equal)
    __gt__, __ge__ = _binary(np.greater), _binary(np.greater_equal)
    __eq__, __ne__ = _binary(np.equal), _binary(np.not_equal)


def as_tile(value: Any) -> Tile:
    if isinstance(value, Tile):
        return value
    if isinstance(value, np.generic):
        value = value.item()
    if not isinstance(value, int | float):
        hint = "; load it first" if hasattr(value, "memory") else ""
        raise InvalidArgument(f"Expected a tile or a number, not {type(value).__name__}{hint}.")
    dtype = bool_ if isinstance(value, bool) else float32 if isinstance(value, float) else int32
    dtype = int64 if dtype is int32 and is_wide(int(value)) else dtype
    return Tile(np.asarray(value, dtype.numpy), (), dtype)


def common_type(tile: Tile, other: Operand) -> DType:
    own = tile.dtype
    if not isinstance(other, Tile):
        if own.is_float or isinstance(other, bool):
            return own
        if isinstance(other, float):
            return float32
        if own is bool_ or own is int32:
            return int64 if is_wide(other) else int32
        return own
    theirs = other.dtype
    if own is theirs:
        return own
    if own.is_float != theirs.is_float:
        return own if own.is_float else theirs
    if own.is_float and own.itemsize == theirs.itemsize:
        return float32
    return max(own, theirs, key=lambda each: (each is not bool_, each.itemsize, "u" in each.name))


def common_shape(a: Shape, b: Shape) -> Shape:
    if a == b:
        return a
    shape = broadcast_shape(a, b)
    if shape is None:
        raise InvalidArgument(f"Tiles of shapes {list(a)} and {list(b)} do not broadcast.")
    return require_size(shape)


def require_size(shape: Shape) -> Shape:
    if not 0 < prod(shape) <= MAX_ELEMENTS:
        raise InvalidArgument(
            f"A tile has from 1 to {MAX_ELEMENTS:,} elements, not {list(shape)}; loop over parts."
        )
    return shape


def values_as(operand: Operand, dtype: DType) -> Array | None:
    """Integers wrap, as in C."""
    values = operand.values if isinstance(operand, Tile) else np.asarray(operand)
    return None if values is None else values.astype(dtype.numpy, copy=False)


def charge(shape: Shape, dtype: DType, ops: int) -> None:
    elements = prod(shape)
    current().step(Arithmetic(elements * ops, elements, dtype))


def mapped(x: Tile, formula: Callable[[Array], Any], dtype: DType, ops: int) -> Tile:
    values = x.values
    charge(x.shape, x.dtype, ops)
    result = None if values is None else np.asarray(formula(values)).astype(dtype.numpy, copy=False)
    return Tile(result, x.shape, dtype, x.from_memory)


def _narrowed(wide: Array) -> Array:
    """As int32, unless that overflows: then it is reported, and stays right."""
    for extreme in (int(wide.min()), int(wide.max())):
        if not INT32_MIN <= extreme <= INT32_MAX:
            report_overflow(extreme)
            return wide
    return wide.astype(np.int32)
