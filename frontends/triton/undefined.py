"""Following lanes that hold no defined value, from the load that gave them to a store.

Beside each value that comes from memory go its *marks*: None if every lane is defined, or else an
array that is 0 where a lane is, and elsewhere the number of the load that left it undefined.
"""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from xpusim.frontends.triton.analysis import MOVING, SPREADING
from xpusim.frontends.triton.formulas import Function
from xpusim.frontends.triton.ir import Block, Operation, Value, walk
from xpusim.frontends.triton.tiles import gather, rearrangement, whole
from xpusim.kernels.tiles.patterns import Pattern

NONE = np.int32(0)
# With one of these as an operand, the other makes no difference. Garbage times 0.0 may be NaN.
_ABSORBING = {"arith.andi": 0, "arith.muli": 0, "arith.ori": -1}


def needs_values(operation: Operation) -> bool:
    return operation.name in (*_ABSORBING, "arith.select", "tt.gather")


def with_filling(own: Any, others: Any, mask: Pattern) -> Any:
    """A load's marks, with those of its `other` in the lanes that are masked out."""
    found = np.where(mask.values, NONE if own is None else own, others)
    return found if found.any() else None


def propagation(operation: Operation) -> Function:
    """From the operands' marks, and if it `needs_values` from those too, the results' marks."""
    rule = _rule(operation)

    def propagate(marks: Sequence[Any], *values: Any) -> Any:
        found = rule(*(NONE if each is None else each for each in marks), *values)
        if operation.name == "tt.split":
            return tuple(each if each.any() else None for each in found)
        return found if found.any() else None

    return propagate


def _any_of(*marks: Any) -> Any:
    return reduce(np.maximum, marks)


def _is_difference(value: Value) -> bool:
    """Whether it is `a ^ b`, by which sorting networks swap. In `a ^ (a ^ b)`, `a` cancels."""
    if (producer := value.producer) is None:
        return False
    if producer.name in ("arith.select", *SPREADING, *MOVING):
        return any(map(_is_difference, producer.operands))
    return any(each.name == "arith.xori" for each in walk([Block(operations=[producer])]))


def _rule(operation: Operation) -> Function:
    name, shapes = operation.name, [each.type.shape for each in operation.operands]
    axis = operation.number("axis")
    if move := rearrangement(operation):
        return move
    if name in _ABSORBING:
        absorbing = np.int8(_ABSORBING[name]).astype(operation.type.dtype)
        return lambda s, t, a, b: np.where(
            ((s == 0) & (a == absorbing)) | ((t == 0) & (b == absorbing)), NONE, np.maximum(s, t)
        )
    if name == "arith.xori" and any(map(_is_difference, operation.operands)):
        return lambda s, t: np.where(s == t, NONE, np.maximum(s, t))
    if name == "arith.select":
        return lambda chooser, s, t, chooses, *_: np.maximum(chooser, np.where(chooses, s, t))
    if name == "tt.gather":
        take = gather(operation)
        return lambda s, t, _, indices: np.maximum(take(s, indices), t)
    if name == "tt.reduce":
        return lambda *marks: whole(_any_of(*marks), shapes[0]).max(axis)
    if name == "tt.scan":
        flip = np.flip if operation.attribute("reverse") == "true" else lambda x, _: x
        return lambda *marks: flip(
            np.maximum.accumulate(flip(whole(_any_of(*marks), shapes[0]), axis), axis), axis
        )
    if name in ("tt.dot", "tt.dot_scaled"):
        return lambda a, b, total, *_: _any_of(
            whole(a, shapes[0]).max(-1, keepdims=True),
            whole(b, shapes[1]).max(-2, keepdims=True),
            total,
        )
    if name == "tt.histogram":  # a mask may well leave them out
        return lambda x, *mask: NONE if mask else x.max()
    return _any_of
