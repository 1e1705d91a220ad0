"""Choosing elements, each of them any number of times, and merging updates into them."""

from typing import Literal, TypeAlias

import numpy as np

from xpusim.numerics.arrays import Array, Shape

Merge: TypeAlias = Literal["assign", "add", "mul", "max", "min", "mean"]
Positions: TypeAlias = tuple[Array, ...]

_MERGES: dict[str, np.ufunc] = {
    "add": np.add,
    "mul": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}


def entries(shape: Shape, axis: int, index: Array) -> Positions:
    """The positions of the entries along an axis that an index names."""
    return np.ix_(*map(np.arange, shape[:axis]), index.ravel())


def scatter(out: Array, positions: Positions, updates: Array, merge: Merge) -> None:
    """An element's old value counts once, unless it is assigned. Means of integers round down."""
    if merge == "assign":
        out[positions] = updates
    elif merge == "mean":
        out[...] = _mean(out, positions, updates)
    else:
        _MERGES[merge].at(out, positions, updates)


def scatter_afresh(out: Array, positions: Positions, updates: Array, merge: Merge) -> None:
    """As `scatter`, but the old values of the chosen elements do not count."""
    parts = np.ravel_multi_index(positions, out.shape[: len(positions)])
    is_later = np.ones(len(parts), bool)
    is_later[np.unique(parts, return_index=True)[1]] = False
    out[tuple(each[~is_later] for each in positions)] = updates[~is_later]
    scatter(out, tuple(each[is_later] for each in positions), updates[is_later], merge)


def _mean(old: Array, positions: Positions, updates: Array) -> Array:
    """Each term is divided before it is added, so that no sum overflows."""
    counts = np.ones(old.shape, {"i": np.int64, "u": np.uint64}.get(old.dtype.kind, np.float64))
    np.add.at(counts, positions, counts.dtype.type(1))

    def total(part: np.ufunc) -> Array:
        sums: Array = part(old.astype(counts.dtype), counts)
        np.add.at(sums, positions, part(updates.astype(counts.dtype), counts[positions]))
        return sums

    if counts.dtype.kind == "f":
        return total(np.divide)
    whole = total(np.floor_divide)
    whole += total(np.remainder) // counts
    return whole
