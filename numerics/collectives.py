"""What each card holds after a collective, from flat arrays of what each held before."""

from collections.abc import Callable, Sequence

import numpy as np

from xpusim.numerics.arrays import Array

_COMBINE: dict[str, Callable[..., Array]] = {
    "sum": np.add,
    "avg": np.add,
    "prod": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}
REDUCTIONS = tuple(_COMBINE)


def _widened(values: Array) -> Array:
    """Narrow floats are combined in float32 and rounded once."""
    is_narrow = values.dtype.kind not in "iub" and values.dtype.itemsize < 4
    return values.astype(np.float32) if is_narrow else values


def reduced(inputs: Sequence[Array], reduction: str) -> Array:
    """The cards' values combined in the order of their ranks."""
    is_whole = inputs[0].dtype.kind in "iub"
    total = _widened(inputs[0]).copy()
    if reduction == "avg" and is_whole:  # the mean fits the type where the sum may not
        total = total.astype(np.longdouble)
    for values in inputs[1:]:
        _COMBINE[reduction](total, _widened(values), out=total)
    return (total / len(inputs) if reduction == "avg" else total).astype(inputs[0].dtype)


def reduced_alike(values: Array, cards: int, reduction: str) -> Array:
    """As `reduced`, where every card holds the same values."""
    if reduction not in ("sum", "prod") or values.dtype == np.bool_:
        return values
    wide = _widened(values)
    wide = wide.astype(np.int64) if wide.dtype.kind in "iu" and wide.itemsize < 8 else wide
    total: Array = wide * cards if reduction == "sum" else wide**cards
    return total.astype(values.dtype)


def chunk(values: Array, rank: int, cards: int) -> Array:
    size = values.size // cards
    return values[rank * size : (rank + 1) * size]


def results(op: str, inputs: Sequence[Array], reduction: str) -> list[Array]:
    """For each rank. A broadcast has only its root's input, and gives only one result."""
    cards = len(inputs)
    if op == "all_to_all":
        return [np.concatenate([chunk(x, rank, cards) for x in inputs]) for rank in range(cards)]
    if op == "reduce_scatter":
        return np.split(reduced(inputs, reduction), cards)
    return [reduced(inputs, reduction) if op == "all_reduce" else np.concatenate(inputs)] * cards


def result_alike(op: str, values: Array, rank: int, cards: int, reduction: str) -> Array:
    """One rank's result, where every card holds the same values."""
    if op in ("reduce_scatter", "all_to_all"):
        values = chunk(values, rank, cards)
    if op in ("all_gather", "all_to_all"):
        return np.tile(values, cards)
    if op in ("all_reduce", "reduce_scatter"):
        return reduced_alike(values, cards, reduction)
    return values
