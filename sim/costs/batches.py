"""Batches: launches that differ only in their sizes, stacked to be costed at once on arrays."""

from collections.abc import Hashable, Sequence
from dataclasses import fields, replace
from math import prod
from typing import Any, TypeAlias, get_args

import numpy as np

from xpusim.configs.specs import GPUSpec
from xpusim.sim.costs import convolution, gemm_tiled
from xpusim.sim.machine import Machine
from xpusim.sim.work import Convolution, Gemm, OperandTraffic, Reduction, Scan, Sort, Work

# A launch as a cost model takes it.
WorkAndTraffic: TypeAlias = tuple[Work, tuple[OperandTraffic, ...]]
# Up to this product of sizes, a float counts a launch's operations and bytes exactly.
_EXACT_PRODUCT = 2**48
# The fields of each kind of work. `passes` is no size, since it chooses between formulas.
_SIZES = {
    kind: [f.name for f in fields(kind) if f.type in (int, float) and f.name != "passes"]
    for kind in get_args(Work)
}
_OPTIONS = {kind: [f.name for f in fields(kind) if f.name not in _SIZES[kind]] for kind in _SIZES}


def structure(machine: Machine, work: Work, flows: Sequence[OperandTraffic]) -> Hashable:
    """What the launches of one batch have in common: all but sizes, and the branches they take."""
    options = tuple([getattr(work, name) for name in _OPTIONS[type(work)]])
    operands = tuple([(flow.operand, flow.level, flow.written) for flow in flows])
    return type(work).__name__, options, operands, _branches(machine, work)


def stacks_exactly(work: Work) -> bool:
    return prod([getattr(work, name) or 1 for name in _SIZES[type(work)]]) <= _EXACT_PRODUCT


def stack(launches: Sequence[WorkAndTraffic]) -> WorkAndTraffic:
    """Launches of one structure as one, each of whose sizes is a column with a row for each."""
    first, operands = launches[0]
    names = _SIZES[type(first)]
    rows = [
        [getattr(work, name) for name in names]
        + [size for flow in flows for size in (flow.nbytes, flow.distance)]
        for work, flows in launches
    ]
    columns: Any = iter(np.array(rows, float).T.copy()[..., None])
    work = replace(first, **dict(zip(names, columns, strict=False)))
    return work, tuple(f._replace(nbytes=next(columns), distance=next(columns)) for f in operands)


def _branches(machine: Machine, work: Work) -> Hashable:
    """The branches of the cost model that the work's sizes choose."""
    spec = machine.spec
    if isinstance(work, Convolution):
        if not isinstance(spec, GPUSpec):
            return work.groups > 1
        aligned = gemm_tiled.tensor_rate(
            machine, work.dtype, work.tf32, aligned=True
        ) and convolution.is_aligned(spec, work)
        return aligned, convolution.suits_winograd(work), work.groups > 1
    if isinstance(work, Gemm) and isinstance(spec, GPUSpec):
        engine, rate = gemm_tiled.engine_for(machine, work)
        lanes, thin = gemm_tiled.may_use_lanes(machine, work), gemm_tiled.is_thin(work)
        return engine.name, rate, lanes, thin, work.batch > 1, work.is_convolution
    if isinstance(work, Reduction | Scan | Sort):
        return work.stride > 1, isinstance(work, Sort) and work.keep < work.length
    return None
