"""What TTIR's elementwise operations compute, on NumPy's arrays and scalars."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import ml_dtypes
import numpy as np

from xpusim.frontends.triton import assembly, libdevice
from xpusim.frontends.triton.ir import Operation
from xpusim.frontends.triton.numbers import (
    DType,
    as_unsigned,
    high_product,
    saturated,
    toward_zero,
    truncated_quotient,
    widened,
)
from xpusim.numerics.activations import SPECIAL_OPS

Function: TypeAlias = Callable[..., Any]


class Formula(NamedTuple):
    """A function, and the lane operations that it takes for each element."""

    function: Function
    ops: float = 1


# A lane has no integer divider: it refines a float's reciprocal.
_DIVISION_OPS = 4 * SPECIAL_OPS
_SAME_TYPE: dict[str, Formula] = {
    "arith.addi": Formula(np.add),
    "arith.subi": Formula(np.subtract),
    "arith.muli": Formula(np.multiply),
    "arith.andi": Formula(np.bitwise_and),
    "arith.ori": Formula(np.bitwise_or),
    "arith.xori": Formula(np.bitwise_xor),
    "arith.shli": Formula(np.left_shift),
    "arith.shrsi": Formula(np.right_shift),
    "arith.maxsi": Formula(np.maximum),
    "arith.minsi": Formula(np.minimum),
    "arith.divsi": Formula(truncated_quotient, _DIVISION_OPS),
    "arith.remsi": Formula(np.fmod, _DIVISION_OPS),
    "arith.shrui": Formula(as_unsigned(np.right_shift)),
    "arith.maxui": Formula(as_unsigned(np.maximum)),
    "arith.minui": Formula(as_unsigned(np.minimum)),
    "arith.divui": Formula(as_unsigned(np.floor_divide), _DIVISION_OPS),
    "arith.remui": Formula(as_unsigned(np.remainder), _DIVISION_OPS),
    "tt.mulhiui": Formula(as_unsigned(high_product)),
    "math.absi": Formula(np.abs),
    "arith.select": Formula(np.where),
    "arith.addf": Formula(np.add),
    "arith.subf": Formula(np.subtract),
    "arith.mulf": Formula(np.multiply),
    "arith.negf": Formula(np.negative, 0),  # a sign on the next instruction's operand
    "math.absf": Formula(np.abs, 0),
    "arith.divf": Formula(np.true_divide, 1 + SPECIAL_OPS),
    "tt.approx_divf": Formula(np.true_divide, 1 + SPECIAL_OPS),
    "tt.precise_divf": Formula(np.true_divide, 8 + SPECIAL_OPS),
    "arith.remf": Formula(np.fmod, _DIVISION_OPS),
    "arith.maxnumf": Formula(np.fmax),
    "arith.minnumf": Formula(np.fmin),
    "arith.maximumf": Formula(np.maximum),
    "arith.minimumf": Formula(np.minimum),
}
# On one bit, sums wrap.
_ON_BITS: dict[str, Function] = {
    "arith.addi": np.logical_xor,
    "arith.subi": np.logical_xor,
    "arith.maxsi": np.logical_and,
    "arith.minsi": np.logical_or,
}
_FROM_LIBDEVICE = {"tt.precise_sqrt": "sqrt"} | {
    f"math.{name}": name
    for name in "exp exp2 log log2 sin cos erf sqrt rsqrt floor ceil fma".split()  # noqa: SIM905
}
_ORDERS = (np.less, np.less_equal, np.greater, np.greater_equal)
_INTEGER_TESTS: list[Function] = [np.equal, np.not_equal, *_ORDERS, *map(as_unsigned, _ORDERS)]
# By MLIR's predicate. Each later one also holds for NaN, and is the opposite of one of these.
_ORDERED_TESTS: list[Function] = [
    lambda a, b: (a == b) & False,
    *(np.equal, np.greater, np.greater_equal, np.less, np.less_equal),
    lambda a, b: (a < b) | (a > b),
    lambda a, b: (a == a) & (b == b),
]
_CASTS = {
    *("arith.extsi", "arith.extui", "arith.trunci", "arith.sitofp", "arith.uitofp"),
    *("arith.fptosi", "arith.fptoui", "arith.extf", "arith.truncf", "tt.fp_to_fp"),
    *("tt.bitcast", "arith.bitcast"),
}


def formula_of(operation: Operation) -> Formula | None:
    """None unless it is an elementwise operation that is supported."""
    name = operation.name
    if name in _SAME_TYPE:
        if operation.type.element == "i1" and name in _ON_BITS:
            return Formula(_ON_BITS[name])
        return _SAME_TYPE[name]
    if name in _CASTS:
        is_free = "bitcast" in name or operation.operands[0].type.dtype == operation.type.dtype
        return Formula(_cast(operation), 0 if is_free else 1)
    if name == "arith.cmpi":
        return Formula(_INTEGER_TESTS[operation.number("predicate")])
    if name == "arith.cmpf":
        return Formula(_float_test(operation.number("predicate")))
    if name == "tt.clampf":
        least, most = (
            (np.maximum, np.minimum) if operation.number("propagateNan") else (np.fmax, np.fmin)
        )
        return Formula(lambda x, low, high: most(least(x, low), high), 2)
    if name == "tt.elementwise_inline_asm":
        found = assembly.routine(operation)
    elif name == "tt.extern_elementwise":
        found = libdevice.routine(operation.text("symbol"), operation.type.dtype)
    elif name in _FROM_LIBDEVICE:
        found = libdevice.routine(f"__nv_{_FROM_LIBDEVICE[name]}", operation.type.dtype)
    else:
        return None
    return found and Formula(*found)


def _float_test(predicate: int) -> Function:
    if predicate < len(_ORDERED_TESTS):
        return _ORDERED_TESTS[predicate]
    opposite = _ORDERED_TESTS[{8: 6, 9: 5, 10: 4, 11: 3, 12: 2, 13: 1, 14: 7, 15: 0}[predicate]]
    return lambda a, b: ~opposite(a, b)


def _cast(operation: Operation) -> Function:
    name, source, target = operation.name, operation.operands[0].type.dtype, operation.type.dtype
    if "bitcast" in name:
        return lambda x: x.view(target)
    if name in ("arith.extui", "arith.uitofp") and source.kind == "i":
        return lambda x: x.view(f"u{source.itemsize}").astype(target)
    if name in ("arith.extsi", "arith.sitofp") and source.kind == "b":
        return lambda x: (-x.astype(np.int8)).astype(target)
    if target.kind == "b":
        return lambda x: (x.astype(np.int64) & 1).astype(bool)
    if name in ("arith.fptosi", "arith.fptoui"):
        # A narrower integer is cut from the 32 bits that the instruction gives.
        held = np.dtype(f"{'i' if name == 'arith.fptosi' else 'u'}{max(4, target.itemsize)}")
        return lambda x: saturated(np.trunc(widened(x)), held).astype(target)
    if name in ("tt.fp_to_fp", "arith.truncf") and target.itemsize <= source.itemsize:
        return _narrowing(target, is_toward_zero=operation.attribute("rounding") == "0")
    if source == np.float16:
        return lambda x: widened(x).astype(target, copy=False)
    return lambda x: x.astype(target)


def _narrowing(target: DType, is_toward_zero: bool) -> Function:
    """Conversions to 8 bits saturate, as PTX's `satfinite` does."""
    largest = float(ml_dtypes.finfo(target).max)  # type: ignore[no-untyped-call]

    def narrow(x: Any) -> Any:
        if target.itemsize == 1:
            x = np.clip(widened(x), -largest, largest)
        return toward_zero(x, target) if is_toward_zero else x.astype(target)

    return narrow
