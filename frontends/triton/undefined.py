"""Following lanes that hold no defined value, from the load that gave them to a store.

Beside each value that comes from memory go its *marks*: None if every lane is defined, or else an
array that is 0 where a lane is, and elsewhere the number of the load that left it undefined.
"""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from xpusim.frontends.triton.formulas import Function
from xpusim.frontends.triton.ir import Operation
from xpusim.frontends.triton.tiles import gather, rearrangement, whole

NONE = np.int32(0)
# With one of these as an operand, the other makes no difference. Garbage times 0.0 may be NaN.
_ABSORBING = {"arith.andi": 0, "arith.muli": 0, "arith.ori": -1}


def needs_values(operation: Operation) -> bool:
    is_choice = operation.name == "arith.select" and not operation.type.is_pointer
    return is_choice or operation.name in (*_ABSORBING, "tt.gather")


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
    if name == "arith.xori":  # sorting networks swap by it, and then it cancels what is undefined
        return lambda s, t: np.where(s == t, NONE, np.maximum(s, t))
    if name == "arith.select" and needs_values(operation):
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
