"""Finding the embedding tables that an exporter has stored twice, perhaps once transposed."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable
from typing import NamedTuple

import numpy as np

from xpusim.configs.units import format_size
from xpusim.devices import InvalidArgument
from xpusim.models.builder import Builder
from xpusim.models.graph import Value
from xpusim.models.passes.arrangements import Order, Run, joined, row_major
from xpusim.numerics.arrays import Array

# An estimate compares this many rows by this many columns.
_SAMPLED = 16
# A smaller table that cannot be compared is not worth a note.
_NOTED_BYTES = 2**24


class Duplicate(NamedTuple):
    """The weight that has the same values, and the order in which the copy holds those."""

    original: Value
    order: Order


def find_duplicates(
    b: Builder, weights: Iterable[Value], tables: Collection[Value]
) -> dict[Value, Duplicate]:
    """Those of the weights that repeat one of the `tables` among them."""
    alike: dict[Hashable, list[Value]] = defaultdict(list)
    for weight in weights:
        if weight.stored and weight.ndim == 2:
            alike[weight.dtype, *sorted(weight.shape)].append(weight)
    found: dict[Value, Duplicate] = {}
    for group in alike.values():
        group.sort(key=lambda weight: weight not in tables)
        if len(group) > 1 and (table := group[0]) in tables:
            try:
                found |= _among(b, group, tables)
            except InvalidArgument:
                if table.nbytes >= _NOTED_BYTES and group[-1] not in tables:
                    b.note(
                        f"'{group[-1].name}' may be a copy of the table '{table.name}', but their "
                        f"values are absent, so each counts for {format_size(table.nbytes)}."
                    )
    return found


def _among(b: Builder, group: list[Value], tables: Collection[Value]) -> dict[Value, Duplicate]:
    by_sample: dict[Hashable, Value] = {}
    found = {}
    for weight in group:
        bits, (rows, columns) = _bits(weight), weight.shape
        across = joined([Run(rows, 1), Run(columns, rows)])
        for matrix, order in ((bits, row_major(weight.size)), (bits.T, across)):
            table = by_sample.get(_sample(matrix))
            if table and _is_same(b, table, matrix):
                found[weight] = Duplicate(table, order)
                b.note(
                    f"'{weight.name}' repeats the table '{table.name}', so they are held once. A "
                    "runtime that loads the file as it is holds both, as --no-pass tied-weights "
                    "does."
                )
                break
        else:
            if weight in tables and (sample := _sample(bits)):
                by_sample.setdefault(sample, weight)
    return found


def _bits(weight: Value) -> Array:
    load = weight.mapped or weight.source
    assert callable(load)
    values = load()
    return values.view(f"u{values.itemsize}")


def _sample(matrix: Array) -> Hashable:
    """None if it has one number throughout, as placeholders for weights do."""
    picked = matrix[np.ix_(*(np.linspace(0, dim - 1, _SAMPLED, dtype=int) for dim in matrix.shape))]
    return (matrix.shape, picked.tobytes()) if picked.min() < picked.max() else None


def _is_same(b: Builder, table: Value, matrix: Array) -> bool:
    """An estimate goes by the samples, but a run's values must not depend on them."""
    if b.recorder.values:
        return np.array_equal(_bits(table), matrix)
    b.has_sampled_weights = True
    return True
