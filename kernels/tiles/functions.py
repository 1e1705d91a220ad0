"""Making tiles, and computing with them."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from xpusim.configs import GPUSpec, XPUSpec
from xpusim.configs.units import format_size
from xpusim.devices import InvalidArgument
from xpusim.devices.checks.scaling import FIX, product_loss
from xpusim.devices.vendor.cuda import rounds_to_tf32
from xpusim.kernels.ops.products import multiplies_in_int16
from xpusim.kernels.tiles.indices import Index, as_integer, counting
from xpusim.kernels.tiles.promotion import common_type
from xpusim.kernels.tiles.running import CURRENT, LaunchState, current, line
from xpusim.kernels.tiles.scalars import Int64
from xpusim.kernels.tiles.shapes import common_shape, require_size
from xpusim.kernels.tiles.values import (
    Operand,
    Tile,
    as_operand,
    as_tile,
    charge,
    mapped,
    values_as,
)
from xpusim.kernels.tiles.widths import INT32_MAX, INT32_MIN, narrowed
from xpusim.memory import as_dtype, float32, float64, int8, int16, int32, int64
from xpusim.memory.buffer import ShapeLike, as_shape
from xpusim.memory.dtypes import DType, DTypeLike
from xpusim.memory.findings import Kind
from xpusim.numerics.activations import ACTIVATIONS, SPECIAL_OPS
from xpusim.numerics.arrays import Array, Shape
from xpusim.numerics.halves import widen
from xpusim.numerics.products import Int16Operand, int16_sums, native_sums
from xpusim.sim.programs import Product


def arange(start: int, end: int | None = None) -> Tile:
    """The int32s from `start` up to `end`, or from 0 up to its one argument."""
    running = CURRENT.get() or current()
    first, last = (0, start) if end is None else (start, end)
    dtype = int64 if type(first) is Int64 else int32
    if type(first) is not int or type(last) is not int:
        first, last = as_integer(first, "arange's start"), as_integer(last, "arange's end")
    if first < INT32_MIN or last - 1 > INT32_MAX:
        dtype = int64
    return Index(counting(running.patterns, last - first), first, dtype, running.program)


def full(shape: ShapeLike, value: Operand, dtype: DTypeLike = float32) -> Tile:
    current()
    dims, element, value = require_size(as_shape(shape)), as_dtype(dtype), as_operand(value)
    if isinstance(value, Tile):
        return value.to(element).broadcast_to(dims)
    return Tile(np.full(dims, values_as(value, element)), dims, element)


def zeros(shape: ShapeLike, dtype: DTypeLike = float32) -> Tile:
    return full(shape, 0, dtype)


def zeros_like(x: Tile) -> Tile:
    return full(x.shape, 0, x.dtype)


def cdiv(a: int, b: int) -> int:
    """a / b, rounded up."""
    return (a + b - 1) // b


def _function(formula: Callable[[Array], Array], ops: int) -> Callable[[Operand], Tile]:
    def apply(x: Operand) -> Tile:
        tile = as_tile(x)
        dtype = tile.dtype if tile.dtype.is_float else float32
        wide = float64 if dtype is float64 else float32
        return mapped(tile, lambda values: formula(values.astype(wide.numpy)), dtype, ops)

    return apply


def _activation(name: str) -> Callable[[Operand], Tile]:
    def formula(values: Array) -> Array:
        ACTIVATIONS[name].apply(values, values)
        return values

    return _function(formula, ACTIVATIONS[name].ops)


exp, log, sqrt, tanh, sigmoid, erf, sin, cos, floor, ceil = map(
    _activation, ["exp", "log", "sqrt", "tanh", "sigmoid", "erf", "sin", "cos", "floor", "ceil"]
)
exp2, log2 = _function(np.exp2, SPECIAL_OPS), _function(np.log2, SPECIAL_OPS)
rsqrt = _function(lambda values: 1 / np.sqrt(values), SPECIAL_OPS)


def absolute(x: Operand) -> Tile:
    return as_tile(x).__abs__()


def maximum(x: Operand, y: Operand) -> Any:
    return _extreme(np.maximum, max, x, y)


def minimum(x: Operand, y: Operand) -> Any:
    return _extreme(np.minimum, min, x, y)


def _extreme(ufunc: np.ufunc, of_numbers: Callable[..., Any], x: Operand, y: Operand) -> Any:
    x, y = as_operand(x), as_operand(y)
    if isinstance(x, Tile):
        return x.combine(ufunc, y)
    return y.combine(ufunc, x) if isinstance(y, Tile) else of_numbers(x, y)


def where(condition: Operand, x: Operand, y: Operand) -> Tile:
    """x where the condition holds, and y elsewhere. Both have been computed."""
    x, y = as_operand(x), as_operand(y)
    tiles = chooser, first, second = as_tile(condition), as_tile(x), as_tile(y)
    if isinstance(y, Tile):
        dtype = common_type(y.dtype, x.dtype if isinstance(x, Tile) else x)
    else:
        dtype = common_type(first.dtype, y)
    shape = common_shape(chooser.shape, common_shape(first.shape, second.shape))
    test, a, b = chooser.values, values_as(x, dtype), values_as(y, dtype)
    from_memory = any(each.from_memory for each in tiles)
    if from_memory or dtype.is_float:
        charge(shape, dtype, 1)
    values = None if test is None or a is None or b is None else np.where(test, a, b)
    return Tile(values, shape, dtype, from_memory)


def _reduction(formula: Callable[..., Any], gives_index: bool = False) -> Callable[..., Tile]:
    def reduce(
        x: Tile, axis: int | None = None, keep_dims: bool = False, *, keepdims: bool = False
    ) -> Tile:
        tile, keeps = as_tile(x), keep_dims or keepdims
        axes = range(tile.ndim) if axis is None else [_checked_axis(tile, axis)]
        shape = tuple(
            1 if i in axes else n for i, n in enumerate(tile.shape) if keeps or i not in axes
        )
        dtype = int32 if gives_index else _sum_type(tile) if formula is np.sum else tile.dtype
        charge(tile.shape, tile.dtype, 1 + gives_index).epoch += 1
        return _result(tile, lambda values: formula(values, axis), shape, dtype)

    return reduce


def _checked_axis(tile: Tile, axis: object) -> int:
    if not isinstance(axis, int | np.integer) or not -tile.ndim <= axis < tile.ndim:
        hint = "; tiles.maximum and tiles.minimum compare two" if isinstance(axis, Tile) else ""
        shown = "that is a tile" if hint else repr(axis)
        raise InvalidArgument(f"A tile of shape {list(tile.shape)} has no axis {shown}{hint}.")
    return int(axis) % tile.ndim


def _sum_type(tile: Tile) -> DType:
    return tile.dtype if tile.dtype.is_float or tile.dtype.itemsize >= 4 else int32


def _result(tile: Tile, formula: Callable[[Array], Any], shape: Shape, dtype: DType) -> Tile:
    values = tile.values
    if values is not None:
        values = np.asarray(formula(widen(values))).reshape(shape)
        if dtype is int32:  # NumPy has summed in 64 bits
            values, dtype = narrowed(values.astype(np.int64))
        values = values.astype(dtype.numpy, copy=False)
    return Tile(values, shape, dtype, tile.from_memory)


reduce_sum, reduce_max, reduce_min = _reduction(np.sum), _reduction(np.max), _reduction(np.min)
argmax, argmin = _reduction(np.argmax, True), _reduction(np.argmin, True)


def cumsum(x: Tile, axis: int = 0) -> Tile:
    tile = as_tile(x)
    along = _checked_axis(tile, axis)
    charge(tile.shape, tile.dtype, 2).epoch += 1
    return _result(tile, lambda values: np.cumsum(values, along), tile.shape, _sum_type(tile))


def dot(a: Tile, b: Tile, acc: Tile | None = None, *, tf32: bool = False) -> Tile:
    """a @ b + acc on the matrix units. Sums are float32, or int32 for int8.

    A card with no float multiplier rounds each tile to int16 by its own largest magnitude.
    """
    running, a, b = current(), as_tile(a), as_tile(b)
    acc = None if acc is None else as_tile(acc)
    if len(a.shape) != 2 or len(b.shape) != 2 or a.shape[1] != b.shape[0]:
        raise InvalidArgument(
            f"dot takes [m, k] and [k, n], not {list(a.shape)} and {list(b.shape)}."
        )
    if a.dtype is not b.dtype or not (a.dtype.is_float or a.dtype is int8):
        raise InvalidArgument(
            f"dot takes two tiles of one float type or of int8, not {a.dtype} and {b.dtype}; "
            "convert with .to()."
        )
    ctx, (m, k), n = running.ctx, a.shape, b.shape[1]
    require_size((m, n))
    dtype = int32 if a.dtype is int8 else float64 if a.dtype is float64 else float32
    if acc is not None and (acc.shape, acc.dtype) != ((m, n), dtype):
        raise InvalidArgument(f"acc must be {dtype}{[m, n]}, not {acc.dtype}{list(acc.shape)}.")
    for each in (a, b):
        if each.origin:
            each.origin()
    _require_room(running, a, b)
    running.epoch += 1
    tf32 = tf32 and rounds_to_tf32(ctx, a.dtype)
    in_int16 = multiplies_in_int16(ctx, a.dtype)
    running.step(Product(m, n, k, int16 if in_int16 else a.dtype, tf32), line())
    left, right, values = a.values, b.values, None
    if left is not None and right is not None and (acc is None or acc.values is not None):
        if in_int16 and ctx.device.precision != "float32":
            values = int16_dot(running, left, right, 0 if acc is None else acc.values)
        elif a.dtype is float32 and not tf32:
            values = np.ascontiguousarray(left) @ right
        else:
            values = native_sums(np.matmul, np.ascontiguousarray(left), right, tf32)
        if acc is not None:
            values += acc.values
    from_memory = a.from_memory or b.from_memory or (acc is not None and acc.from_memory)
    return Tile(values, (m, n), dtype, from_memory)


def _require_room(running: LaunchState, *operands: Tile) -> None:
    """A GPU stages both operands in shared memory, and an XPU's engine holds each in its own."""
    spec, sizes = running.ctx.spec, [prod(each.shape) * each.dtype.itemsize for each in operands]
    if isinstance(spec, GPUSpec):
        needed, capacity = sum(sizes), spec.sm.block_shared_limit
    elif isinstance(spec, XPUSpec):
        needed, capacity = max(sizes), spec.sdnn.weight_memory
    else:
        return
    if needed > capacity:
        running.report(
            Kind.ON_CHIP_OVERFLOW,
            f"needs {format_size(needed)} on chip for a dot's operands, but {spec.name} has "
            f"{format_size(capacity)} for one program",
        )


def int16_dot(running: LaunchState, left: Array, right: Array, base: Any) -> Array:
    """left @ right, whose loss is judged once it is added to `base`."""
    a, b = Int16Operand.of(left, left), Int16Operand.of(right, right)
    sums = int16_sums(np.matmul, a, b)
    if running.ctx.checks.wants(Kind.QUANTIZATION_LOSS) and (
        loss := product_loss(
            [(a, None), (b, None)], sums + base, lambda: a.values @ b.values + base
        )
    ):
        what = f"rounds to int16, with one scale for a tile: {loss[0]}. {FIX.rstrip('.')}"
        running.report(Kind.QUANTIZATION_LOSS, what)
    return sums


def trans(x: Tile) -> Tile:
    return as_tile(x).T
