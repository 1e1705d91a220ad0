"""Cost models: from a description of work and its operands' bytes to time and traffic."""

from collections.abc import Hashable, Sequence
from functools import lru_cache

import numpy as np

from xpusim.configs.specs import GPUSpec
from xpusim.configs.stacks import OwnKernel
from xpusim.sim.costs import (
    convolution,
    gemm_partitioned,
    gemm_tiled,
    passes,
    sorting,
    stack_kernels,
    strided,
    transfers,
)
from xpusim.sim.costs.bill import Bill, Cost
from xpusim.sim.costs.programs import estimate_programs
from xpusim.sim.machine import Machine
from xpusim.sim.programs import Programs
from xpusim.sim.work import (
    Convolution,
    Gemm,
    OperandTraffic,
    Permutation,
    Reduction,
    Scan,
    Sort,
    Streaming,
    Transfer,
    Work,
)


def bills(
    machine: Machine, work: Work, flows: Sequence[OperandTraffic], own: OwnKernel | None = None
) -> list[Bill]:
    """One open bill for each algorithm that can do the work, with a stack's `own` kernel."""
    algorithms = _algorithms(machine, work, flows)
    if own and any(own):
        for bill in algorithms:
            stack_kernels.charge(bill, machine, work, flows, own)
    return algorithms


def _algorithms(machine: Machine, work: Work, flows: Sequence[OperandTraffic]) -> list[Bill]:
    match work:
        case Streaming():
            return [passes.streaming(machine, work, flows)]
        case Reduction() if np.all(work.stride > 1):
            return [strided.strided_reduction(machine, work, flows)]
        case Scan():
            return strided.scans(machine, work, flows)
        case Sort():
            return sorting.sorts(machine, work, flows)
        case Reduction():
            return [passes.reduction(machine, work, flows)]
        case Permutation():
            return [passes.permutation(machine, work, flows)]
        case Convolution():
            return convolution.algorithms(machine, work, flows)
    assert isinstance(work, Gemm)
    if isinstance(machine.spec, GPUSpec):
        return gemm_tiled.algorithms(machine, work, flows)
    return [gemm_partitioned.gemm(machine, work, flows)]


def variant(machine: Machine, work: Work) -> Hashable:
    """The branches that the work's sizes choose; works priced as one array must agree on them."""
    spec = machine.spec
    if isinstance(work, Convolution):
        aligned = (
            isinstance(spec, GPUSpec)
            and (work.tf32 or work.dtype.itemsize < 4)
            and convolution.is_aligned(spec, work)
        )
        return aligned, convolution.suits_winograd(work), work.groups > 1
    if isinstance(work, Gemm) and isinstance(spec, GPUSpec):
        return (
            gemm_tiled.engine_for(machine, work)[1],
            work.batch > 1,
            gemm_tiled.may_use_lanes(machine, work),
            gemm_tiled.is_thin(work),
        )
    if isinstance(work, Reduction | Scan | Sort):
        return work.stride > 1, isinstance(work, Sort) and work.keep < work.length
    return None


@lru_cache(maxsize=4096)
def estimate_cost(
    machine: Machine, work: Work, flows: tuple[OperandTraffic, ...], own: OwnKernel | None = None
) -> Cost:
    """The cost of the fastest plan, with the machine to itself."""
    if isinstance(work, Transfer):
        return transfers.transfer(machine, work, flows)
    if isinstance(work, Programs):
        return estimate_programs(machine, work, flows)
    timed = [(np.ravel(bill.close()), bill) for bill in bills(machine, work, flows, own)]
    seconds, bill = min(timed, key=lambda pair: pair[0].min())
    return bill.cost(int(seconds.argmin()))


@lru_cache(maxsize=4096)
def estimate_placements(
    machine: Machine, work: Work, flows: tuple[OperandTraffic, ...], bits: tuple[int | None, ...]
) -> list[float]:
    """The seconds for each choice of operands in L3. Flow i is there if bit `bits[i]` is set."""
    count = max((bit + 1 for bit in bits if bit is not None), default=0)
    if count == 0 or isinstance(work, Transfer):
        return [estimate_cost(machine, work, flows).seconds] * 2**count
    if isinstance(work, Programs):
        return [
            estimate_cost(machine, work, _placed(flows, bits, choice)).seconds
            for choice in range(2**count)
        ]
    choices = np.arange(2**count)[:, None]
    placed = [
        flow if bit is None else flow._replace(in_l3=choices >> bit & 1)
        for flow, bit in zip(flows, bits, strict=True)
    ]
    fastest = [bill.close().min(axis=1) for bill in bills(machine, work, placed)]
    seconds: list[float] = np.min(fastest, axis=0).tolist()
    return seconds


def _placed(
    flows: tuple[OperandTraffic, ...], bits: tuple[int | None, ...], choice: int
) -> tuple[OperandTraffic, ...]:
    return tuple(
        flow._replace(level="l3") if bit is not None and choice >> bit & 1 else flow
        for flow, bit in zip(flows, bits, strict=True)
    )
