"""Batches: launches that differ only in their sizes, stacked to be costed at once on arrays."""

from collections.abc import Hashable, Sequence
from dataclasses import fields, replace
from math import inf, prod
from typing import Any, TypeAlias, get_args

import numpy as np

from xpusim.sim.costs.hardware import Machine
from xpusim.sim.work import Operands, OperandTraffic, Work

# A launch as a cost model takes it.
WorkAndTraffic: TypeAlias = tuple[Work, tuple[OperandTraffic, ...]]
# Up to this product of sizes, a float counts a launch's operations and bytes exactly.
_EXACT_PRODUCT = 2**48
# The fields of each kind of work. `passes` chooses between formulas, and `dense` only a branch.
_SIZES = {
    kind: [
        field.name
        for field in fields(kind)
        if (field.type in (int, float) and field.name != "passes") or field.name == "dense"
    ]
    for kind in get_args(Work)
}
_OPTIONS = {kind: [f.name for f in fields(kind) if f.name not in _SIZES[kind]] for kind in _SIZES}


def structure(machine: Machine, work: Work, operands: Operands) -> Hashable:
    """What the launches of one batch have in common: all but sizes, and the branches they take."""
    options = tuple([getattr(work, name) for name in _OPTIONS[type(work)]])
    places = tuple([(traffic.operand, traffic.level, traffic.written) for traffic in operands])
    branches = machine.algorithms[type(work)].branches(machine, work)
    return type(work).__name__, options, places, branches


def stacks_exactly(work: Work) -> bool:
    return prod([getattr(work, name) or 1 for name in _SIZES[type(work)]]) <= _EXACT_PRODUCT


def stack(launches: Sequence[WorkAndTraffic]) -> WorkAndTraffic:
    """Launches of one structure as one, each of whose sizes is a column with a row for each."""
    first, its_operands = launches[0]
    names = _SIZES[type(first)]
    rows = [
        [getattr(work, name) for name in names]
        + [size for traffic in operands for size in (traffic.nbytes, traffic.distance)]
        for work, operands in launches
    ]
    columns: Any = iter(np.array(rows, float).T.copy()[..., None])
    work = replace(first, **dict(zip(names, columns, strict=False)))
    stacked = []
    for traffic, nbytes, distance in zip(its_operands, columns, columns, strict=True):
        # An operand that is cold in every launch skips the cache model.
        cold = min(distance.tolist()) == [inf]
        stacked.append(traffic._replace(nbytes=nbytes, distance=inf if cold else distance))
    return work, tuple(stacked)
