"""Tiles: small arrays that live in a program's registers."""

import sys
from collections.abc import Callable
from math import isinf, prod
from typing import Any, NoReturn, TypeAlias

import numpy as np

from xpusim.devices import InvalidArgument, PreconditionNotMet
from xpusim.kernels.tiles.blindfold import BLINDFOLD
from xpusim.kernels.tiles.operators import Operators
from xpusim.kernels.tiles.promotion import COMPARISONS, Number, operating_type, type_of
from xpusim.kernels.tiles.running import CURRENT, LaunchState, current, line, outlived
from xpusim.kernels.tiles.shapes import common_shape, require_size
from xpusim.kernels.tiles.widths import narrowed, wrapped
from xpusim.memory import Buffer, Region, Tensor
from xpusim.memory.buffer import as_shape
from xpusim.memory.dtypes import DType, DTypeLike, as_dtype, bool_, int32, int64
from xpusim.memory.origins import Site, is_users
from xpusim.numerics.activations import EXP_OPS, SPECIAL_OPS
from xpusim.numerics.arrays import Array, Shape
from xpusim.sim.programs import Arithmetic

Operand: TypeAlias = "Tile | Number"

_PLAIN = frozenset((np.add, np.subtract, np.multiply, np.maximum, np.minimum))
_GROWING = frozenset((np.add, np.subtract, np.multiply, np.left_shift))
_OPS: dict[np.ufunc, int] = {
    np.true_divide: 1 + SPECIAL_OPS,
    np.floor_divide: 4 * SPECIAL_OPS,
    np.remainder: 4 * SPECIAL_OPS,
    np.power: 2 * EXP_OPS,
}


class Tile(Operators):
    """Operators work as NumPy's do, but numbers take the tile's type, and integers the float's.

    In an estimate `values` is None for a tile that comes `from_memory`. `origin` is the read of
    shared memory that gave it, if one did.
    """

    __slots__ = ("_values", "dtype", "from_memory", "origin", "program", "shape")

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
        running = CURRENT.get()
        self.program = running and running.program

    @property
    def values(self) -> Array | None:
        if (running := CURRENT.get()) and running.program is not self.program:
            raise outlived("A tile")
        if self._values is None and (blind := BLINDFOLD.get()) and is_users(sys._getframe(1)):
            blind.peeking.append(Site(*line()))
        return self._values

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def deciding(self, what: str) -> Array:
        """Its values, where they decide an address, a mask or a branch."""
        values = self.values
        if self.from_memory and (running := CURRENT.get()):
            running.data_dependent = running.data_dependent or Site(*line())
            if values is None and (blind := BLINDFOLD.get()):
                if what in ("An address", "A mask"):
                    return np.zeros(self.shape, self.dtype.numpy)
                blind.peeking.append(Site(*line()))
            if values is None:
                raise PreconditionNotMet(
                    f"{what} of {running.name} depends on data, at {Site(*line())}, so it cannot "
                    "be estimated from shapes. Use `xpusim run`, with typical inputs."
                )
        assert values is not None
        return values

    def combine(self, ufunc: np.ufunc, other: Operand, swapped: bool = False) -> "Tile":
        if type(other) is type(self) is Tile and ufunc in _PLAIN:  # the commonest case, briefly
            dtype, a, b = self.dtype, self._values, other._values
            is_alike = other.dtype is dtype and other.shape == self.shape != ()
            if is_alike and dtype.is_float and other.program is self.program:
                if charge(self.shape, dtype, 1, own_calls=3).program is not self.program:
                    raise outlived("A tile")
                values = None if a is None or b is None else ufunc(b, a) if swapped else ufunc(a, b)
                return Tile(values, self.shape, dtype, self.from_memory or other.from_memory)
        if isinstance(other, Tile):
            dtype = operating_type(ufunc, self.dtype, other.dtype)
            shape = common_shape(self.shape, other.shape)
            from_memory = self.from_memory or other.from_memory
        else:
            dtype = operating_type(ufunc, self.dtype, other)
            shape, from_memory = self.shape, self.from_memory
        # int32 arithmetic is done in 64 bits, to see whether it overflows.
        wide = int64 if dtype is int32 and ufunc in _GROWING else dtype
        a, b, values = values_as(self, wide), values_as(other, wide), None
        if from_memory or dtype.is_float:
            charge(shape, dtype, _OPS.get(ufunc, 1))
        if a is not None and b is not None:
            values = np.asarray(ufunc(b, a) if swapped else ufunc(a, b))
            if wide is not dtype:
                values, dtype = narrowed(values)
        return Tile(values, shape, bool_ if ufunc in COMPARISONS else dtype, from_memory)

    def rearranged(self, move: Callable[[Array], Array]) -> "Tile":
        """The same elements in another shape or order, which is free."""
        values = self.values
        result = moved(np.broadcast_to(0, self.shape) if values is None else values, move)
        kept = None if values is None else result
        if self.from_memory and (running := CURRENT.get()):
            running.epoch += 1  # threads hand their elements over
            if blind := BLINDFOLD.get():
                blind.rearranging.add(Site(*line()))
        return Tile(kept, result.shape, self.dtype, self.from_memory, self.origin)

    def to(self, dtype: DTypeLike) -> "Tile":
        """Converted to another type. Floats become integers by rounding toward zero."""
        element = as_dtype(dtype)
        if element is self.dtype:
            return self
        if self.from_memory:
            charge(self.shape, max(element, self.dtype, key=lambda each: each.itemsize), 1)
        elif self.dtype is int64 and element is int32:  # an index, which must fit
            values, element = narrowed(self.deciding("An index"))
            return Tile(values, self.shape, element)
        return Tile(values_as(self, element), self.shape, element, self.from_memory, self.origin)

    def astype(self, dtype: DTypeLike) -> "Tile":
        return self.to(dtype)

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
        if any(isinstance(part, Tile | list | np.ndarray) for part in parts):
            raise InvalidArgument(
                "A tile is indexed by None, slices and numbers. To gather from it, store it in "
                "tiles.shared memory and index that."
            )
        return self.rearranged(lambda values: values[key])

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise InvalidArgument(
            "A tile is a value in registers, and cannot be written to. Store through an argument, "
            "as in out[i, j] = tile, or make a new tile with tiles.where."
        )

    def item(self) -> Any:
        """The Python number in a tile of one element, for a branch or a loop's bound."""
        if prod(self.shape) != 1:
            raise InvalidArgument(
                f"A tile of shape {list(self.shape)} is not one number. Use tiles.where or a mask "
                "in place of `if`, & and | in place of `and` and `or`, or reduce it first."
            )
        values = self.deciding("A branch or a loop")
        if self.from_memory and (running := CURRENT.get()):
            running.ordering.branch(running.number)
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
        return (
            self.combine(np.multiply, -1)
            if self.dtype.is_float
            else self.combine(np.subtract, 0, True)
        )

    def __abs__(self) -> "Tile":
        return mapped(self, np.abs, self.dtype, 1)

    def __invert__(self) -> "Tile":
        ones = 256**self.dtype.itemsize - 1 if "u" in self.dtype.name else -1
        return self.combine(np.bitwise_xor, True if self.dtype is bool_ else ones)


def as_operand(value: Any) -> Operand:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, Tile | int | float):
        return value
    hint = "; load it first" if hasattr(value, "memory") else ""
    if isinstance(value, np.ndarray | list):
        hint = "; upload it with ctx.to_device, pass that to the kernel, and load from it"
    elif isinstance(value, Tensor | Buffer | Region):
        hint = "; pass it to the kernel as an argument, and load from that"
    raise InvalidArgument(f"Expected a tile or a number, not {type(value).__name__}{hint}.")


def as_tile(value: Any) -> Tile:
    if isinstance(value, Tile):
        return value
    number = as_operand(value)
    assert not isinstance(number, Tile)
    dtype = type_of(number)
    return Tile(values_as(number, dtype), (), dtype)


def values_as(operand: Operand, dtype: DType) -> Array | None:
    """Integers wrap, as in C."""
    if isinstance(operand, Tile):
        values = operand.values
        if values is None or operand.dtype is dtype:
            return values
    elif dtype.is_float:
        values = np.asarray(float(operand))
    elif isinstance(operand, float) and isinf(operand) and dtype is not bool_:
        limits = np.iinfo(dtype.numpy)  # as `other=float("inf")` is meant
        return np.asarray(limits.max if operand > 0 else limits.min, dtype.numpy)
    else:
        values = np.asarray(operand if isinstance(operand, float) else wrapped(operand))
    return values.astype(dtype.numpy)


def moved(values: Array, move: Callable[[Array], Array]) -> Array:
    try:
        result = np.asarray(move(values))
    except ValueError as error:
        raise InvalidArgument(
            f"A tile of shape {list(values.shape)} does not fit: {error}"
        ) from None
    require_size(result.shape)
    return result


def charge(shape: Shape, dtype: DType, ops: int, own_calls: int = 2) -> LaunchState:
    running, site = CURRENT.get() or current(), line(own_calls)
    if (code := running.known_codes.get(key := (site, shape, dtype, ops))) is None:
        action = Arithmetic(prod(shape) * ops, prod(shape), dtype)
        code = running.known_codes[key] = running.code(action, site)
    running.take(code)
    return running


def mapped(x: Tile, formula: Callable[[Array], Any], dtype: DType, ops: int) -> Tile:
    values = x.values
    charge(x.shape, x.dtype, ops)
    result = None if values is None else np.asarray(formula(values)).astype(dtype.numpy, copy=False)
    return Tile(result, x.shape, dtype, x.from_memory)
