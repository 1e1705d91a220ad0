"""What TTIR's operations on whole tiles compute: moves, reductions, scans and products."""

from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np

from xpusim.devices.vendor.cuda import rounds_to_tf32
from xpusim.frontends.triton.formulas import Function, formula_of
from xpusim.frontends.triton.ir import Operation
from xpusim.frontends.triton.numbers import widened
from xpusim.frontends.triton.running import Run
from xpusim.kernels.ops.products import multiplies_in_int16
from xpusim.kernels.tiles.functions import int16_dot
from xpusim.memory.dtypes import float16, float32
from xpusim.numerics.arrays import Array, Shape
from xpusim.numerics.products import native_sums

TF32 = 0
# A tensor core ignores the 13 lowest bits of a float32, and Triton does not round first.
_TF32_BITS = np.int32(-(2**13))
_SCALED_TYPES = (
    ml_dtypes.float8_e4m3fn,
    ml_dtypes.float8_e5m2,
    None,
    None,
    ml_dtypes.float4_e2m1fn,
)
_COMMUTATIVE = (np.add, np.multiply, np.fmax, np.fmin, np.maximum, np.minimum)
_COMMUTATIVE += (np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.logical_xor)  # type: ignore[assignment]


def whole(values: Any, shape: Shape) -> Array:
    """An array that only broadcasts to its tile's shape, at that shape."""
    return values if values.shape == shape else np.broadcast_to(values, shape)


def rearrangement(operation: Operation) -> Function | None:
    """The function of an operation that only moves elements, whatever they are."""
    name, shape = operation.name, operation.operands[0].type.shape if operation.operands else ()
    if name == "tt.expand_dims":
        key = (*[slice(None)] * operation.number("axis"), None)
        return lambda x: x[key] if x.ndim else x
    if name == "tt.trans":
        order = operation.numbers("order")
        return lambda x: x.transpose(order) if x.ndim else x
    if name in ("tt.reshape", "tt.unsplat"):
        result = operation.type.shape
        return lambda x: whole(x, shape).reshape(result) if x.ndim else x
    if name == "tt.join":
        return lambda a, b: np.stack([whole(a, shape), whole(b, shape)], -1)
    if name == "tt.cat":
        other = operation.operands[1].type.shape
        return lambda a, b: np.concatenate([whole(a, shape), whole(b, other)])
    if name == "tt.split":
        return lambda x: (whole(x, shape)[..., 0], whole(x, shape)[..., 1])
    return None


def gather(operation: Operation) -> Function:
    """An index that is out of range is undefined in Triton. Here it wraps."""
    axis, (source, indices) = operation.number("axis"), (v.type.shape for v in operation.operands)
    return lambda x, at: np.take_along_axis(
        whole(x, source), whole(at, indices) % source[axis], axis
    )


def histogram(operation: Operation) -> Function:
    bins, shape = operation.type.size, operation.operands[0].type.shape

    def count(x: Any, mask: Any = True) -> Array:
        x = whole(x, shape)
        return np.bincount(x[mask & (x >= 0) & (x < bins)], minlength=bins).astype(np.int32)

    return count


def plain_combiner(operation: Operation) -> np.ufunc | None:
    """The ufunc that a reduction's or a scan's function comes to, if it is one."""
    block, *others = operation.regions[0]
    if others or len(block.operations) != 2 or len(block.arguments) != 2:
        return None
    step, end = block.operations
    formula = formula_of(step)
    is_plain = set(step.operands) == set(block.arguments) and end.operands == step.results
    if is_plain and formula and formula.function in _COMMUTATIVE:
        assert isinstance(formula.function, np.ufunc)
        return formula.function
    return None


def plain_reduction(operation: Operation, ufunc: np.ufunc) -> Function:
    shape, axis = operation.operands[0].type.shape, operation.number("axis")
    dtype = operation.type.dtype
    if operation.name == "tt.scan":
        order = (*[slice(None)] * axis, slice(None, None, -1 if _is_reversed(operation) else 1))
        return lambda x: ufunc.accumulate(widened(whole(x, shape))[order], axis)[order].astype(
            dtype
        )
    if dtype == np.float32:
        return lambda x: ufunc.reduce(whole(x, shape), axis)
    return lambda x: ufunc.reduce(widened(whole(x, shape)), axis).astype(dtype)


def general_reduction(operation: Operation) -> Function:
    """Neighbours are combined in pairs, as a tree. It takes the combining function first."""
    shape, axis = operation.operands[0].type.shape, operation.number("axis")
    is_scan, step = operation.name == "tt.scan", -1 if _is_reversed(operation) else 1

    def combined(combine: Function, left: list[Array], right: list[Array]) -> list[Array]:
        return [whole(each, right[0].shape) for each in combine(*left, *right)]

    def reduce(combine: Function, *operands: Any) -> Sequence[Any]:
        parts = [np.moveaxis(whole(each, shape), axis, 0)[::step] for each in operands]
        if not is_scan:
            while len(parts[0]) > 1:
                parts = combined(combine, [x[::2] for x in parts], [x[1::2] for x in parts])
            return [each[0] for each in parts]
        reach = 1
        while reach < shape[axis]:
            later = combined(combine, [x[:-reach] for x in parts], [x[reach:] for x in parts])
            parts = [np.concatenate([x[:reach], y]) for x, y in zip(parts, later, strict=True)]
            reach *= 2
        return [np.moveaxis(each[::step], 0, axis) for each in parts]

    return reduce


def lane_by_lane(operation: Operation) -> Function:
    """Makes a combining function that has branches, and so takes scalars, into one of arrays."""
    arguments = operation.regions[0][0].arguments
    dtypes = [each.type.dtype for each in operation.results]
    kinds = [each.type.dtype.type if each.type.is_float else np.generic.item for each in arguments]

    def vectorised(function: Function) -> Function:
        def apply(*operands: Any) -> list[Array]:
            arrays = np.broadcast_arrays(*operands)
            rows = zip(
                *(map(kind, x.flat) for kind, x in zip(kinds, arrays, strict=True)), strict=True
            )
            columns = zip(*(function(*row) for row in rows), strict=True)
            return [
                np.array(column, dtype).reshape(arrays[0].shape)
                for column, dtype in zip(columns, dtypes, strict=True)
            ]

        return apply

    return vectorised


def dot(operation: Operation, uses_tensor_cores: bool) -> Function:
    left, right = (each.type for each in operation.operands[:2])
    dtype, narrow = operation.type.dtype, {"f32": float32, "f16": float16}.get(left.element)
    wants_tf32 = uses_tensor_cores and operation.number("inputPrecision") == TF32

    def multiply(run: Run, a: Any, b: Any, total: Any) -> Array:
        a, b, ctx = whole(a, left.shape), whole(b, right.shape), run.ctx
        if left.is_integer:
            sums = native_sums(np.matmul, a, b)
        elif narrow and a.ndim == 2 and multiplies_in_int16(ctx, narrow):
            run.operation = operation
            sums = int16_dot(run, a, b, total)
        elif narrow and wants_tf32 and rounds_to_tf32(ctx, narrow):
            a, b = ((x.view(np.int32) & _TF32_BITS).view(np.float32) for x in (a, b))
            sums = a @ b
        else:
            sums = widened(a) @ widened(b)
        sums += total
        return sums.astype(dtype, copy=False)

    return multiply


def scaled_dot(operation: Operation) -> Function | None:
    """Each scale is a power of two, or an 8-bit float, for a group of elements along k."""
    sides = [
        (operation.number(f"{side}_elem_type"), operation.attribute(f"{hand}_k_pack") != "false")
        for side, hand in (("a", "lhs"), ("b", "rhs"))
    ]
    if any(kind in (2, 3) or not along_k for kind, along_k in sides):
        return None
    has_scale, shapes = (
        operation.numbers("operandSegmentSizes")[3:],
        [v.type.shape for v in operation.operands],
    )

    def decoded(x: Array, kind: int, scale: Array | None) -> Array:
        """With k last."""
        if kind == 4:
            x = np.stack([x & 15, x >> 4 & 15], -1).reshape(*x.shape[:-1], -1)
        x = (x.view(_SCALED_TYPES[kind]) if x.dtype == np.int8 else x).astype(np.float32)
        if scale is None:
            return x
        if scale.dtype == np.int8:
            scale = scale.view(ml_dtypes.float8_e8m0fnu)
        return x * np.repeat(scale.astype(np.float32), x.shape[-1] // scale.shape[-1], -1)

    def multiply(run: Run, *operands: Any) -> Array:
        a, b, total, *given = map(whole, operands, shapes)
        scales = [given.pop(0) if has else None for has in has_scale]
        right = decoded(b.swapaxes(-1, -2), sides[1][0], scales[1]).swapaxes(-1, -2)
        return np.asarray(decoded(a, sides[0][0], scales[0]) @ right + total, total.dtype)

    return multiply


def _is_reversed(operation: Operation) -> bool:
    return operation.attribute("reverse") == "true"
