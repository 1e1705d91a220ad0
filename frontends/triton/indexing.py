"""Tiles of offsets and masks, each as a pattern and a base, so that arithmetic is remembered."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from xpusim.frontends.triton.formulas import Function
from xpusim.frontends.triton.ir import Operation, Type
from xpusim.frontends.triton.numbers import DType, wrapped
from xpusim.frontends.triton.running import Run
from xpusim.kernels.tiles.patterns import Pattern
from xpusim.numerics.arrays import Array

Index: TypeAlias = tuple[Pattern, int]

# Patterns are differences of int64s, and must not wrap.
_LARGEST = 2**61
# Each with its exact result, from operands in 64 bits.
MAY_OVERFLOW: dict[str, Function] = {
    "arith.addi": np.add,
    "arith.subi": np.subtract,
    "arith.muli": np.multiply,
    "arith.shli": lambda a, b: a << np.minimum(b, 32),
    "arith.trunci": np.asarray,
}


def to_array(index: Index, dtype: DType) -> Array:
    pattern, base = index
    return pattern.values if dtype.kind == "b" else (pattern.values + base).astype(dtype)


def from_array(run: Run, values: Any) -> Index:
    return run.patterns.of(np.asarray(values))


def summed(run: Run, a: Pattern, b: Pattern) -> Pattern:
    if not b.shape:
        return a
    if not a.shape:
        return b
    if (found := a.derived.get(key := (np.add, b))) is None:
        found = a.derived[key] = run.patterns.of(a.values + b.values)[0]
    return found


def watching_overflow(operation: Operation, function: Function) -> Function | None:
    """The formula as a function of the run too, if an int32 can overflow in it."""
    if operation.name not in MAY_OVERFLOW or operation.type.element != "i32":
        return None
    exact = MAY_OVERFLOW[operation.name]

    def compute(run: Run, *operands: Any) -> Any:
        wide = exact(*(each.astype(np.int64) for each in operands))
        for extreme in (int(wide.max()), int(wide.min())):
            if not -(2**31) <= extreme < 2**31:
                if operation.type.shape:  # a mask may yet leave those lanes out
                    run.overflows[operation] = wide
                else:
                    run.overflow(operation, extreme)
                break
        return function(*operands)

    return compute


def wrapping(operation: Operation, must_fit: bool) -> Callable[[Run, int], int]:
    """For a scalar result that has left its type's range."""
    bits = 8 * operation.type.dtype.itemsize

    def wrap(run: Run, number: int) -> int:
        if must_fit and bits == 32:
            run.overflow(operation, number)
        return wrapped(number, bits)

    return wrap


def index_function(operation: Operation, on_arrays: Function) -> Function:
    """`on_arrays` takes the run, and serves where no quicker way does."""
    dtypes = [each.type.dtype for each in operation.operands]

    def general(run: Run, *operands: Index) -> Index:
        made = run.patterns.made
        if (found := made.get(key := (operation, operands))) is None:
            result = on_arrays(run, *map(to_array, operands, dtypes))
            found = made[key] = from_array(run, result)
        return found

    kind = operation.operands[0].type
    if kind.element == "i1" or operation.name not in _QUICK:
        return general
    return _QUICK[operation.name](operation, *_limits(kind), general)


def moved(move: Function) -> Callable[[Run, Index], Index]:
    def apply(run: Run, index: Index) -> Index:
        pattern, base = index
        if (found := pattern.derived.get(move)) is None:
            found = pattern.derived[move] = from_array(run, move(pattern.values))[0]
        return found, base  # every move leaves the first element first

    return apply


def _limits(kind: Type) -> tuple[int, int]:
    half = min(_LARGEST, 2 ** (8 * kind.dtype.itemsize - 1))
    return -half, half - 1


def _scaled(run: Run, pattern: Pattern, factor: int) -> Pattern:
    if (found := pattern.derived.get(key := (np.multiply, factor))) is None:
        found = pattern.derived[key] = from_array(run, pattern.values * factor)[0]
    return found


def _sum(operation: Operation, low: int, high: int, general: Function) -> Function:
    subtracts = operation.name == "arith.subi"

    def add(run: Run, a: Index, b: Index) -> Index:
        pattern, base = (_scaled(run, b[0], -1), -b[1]) if subtracts else b
        pattern, base = summed(run, a[0], pattern), a[1] + base
        if low - pattern.low <= base <= high - pattern.high:
            return pattern, base
        return general(run, a, b)  # type: ignore[no-any-return]

    return add


def _product(operation: Operation, low: int, high: int, general: Function) -> Function:
    def multiply(run: Run, a: Index, b: Index) -> Index:
        (pattern, base), (other, factor) = (b, a) if b[0].shape else (a, b)
        ends = (base + pattern.low) * factor, (base + pattern.high) * factor
        if not other.shape and low <= min(ends) and max(ends) <= high:
            return _scaled(run, pattern, factor), base * factor
        return general(run, a, b)  # type: ignore[no-any-return]

    return multiply


def _division(operation: Operation, low: int, high: int, general: Function) -> Function:
    gives_rest = operation.name == "arith.remsi"

    def divide(run: Run, a: Index, b: Index) -> Index:
        (pattern, base), (other, divisor) = a, b
        if other.shape or divisor <= 0 or base + pattern.low < 0:
            return general(run, a, b)  # type: ignore[no-any-return]
        whole, rest = divmod(base + pattern.low, divisor)
        if rest + pattern.high - pattern.low < divisor:  # all lanes have one quotient
            return (pattern, rest - pattern.low) if gives_rest else (run.single, whole)
        result, start = general(run, (pattern, rest - pattern.low), b)
        return result, start if gives_rest else start + whole

    return divide


def _comparison(operation: Operation, low: int, high: int, general: Function) -> Function:
    if operation.number("predicate") > 5:  # unsigned
        return general

    def compare(run: Run, a: Index, b: Index) -> Index:
        # Every limit that lies beyond the patterns gives the same mask.
        (left, start), (right, limit) = a, b
        least, most, limit = left.low - right.high - 1, left.high - right.low + 1, limit - start
        limit = most if limit > most else least if limit < least else limit
        if (found := left.derived.get(key := (operation, right, limit))) is None:
            if most - least > high // 2:
                return general(run, a, b)  # type: ignore[no-any-return]
            found = left.derived[key] = general(run, (left, 0), (right, limit))
        return found  # type: ignore[no-any-return]

    return compare


_QUICK: dict[str, Callable[[Operation, int, int, Function], Function]] = {
    "arith.addi": _sum,
    "arith.subi": _sum,
    "arith.muli": _product,
    "arith.divsi": _division,
    "arith.remsi": _division,
    "arith.cmpi": _comparison,
    "arith.extsi": lambda *_: lambda run, index: index,
}
