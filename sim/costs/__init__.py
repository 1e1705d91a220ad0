"""Cost models: from a description of work and its operands' bytes to time and traffic."""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias, TypeVar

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
from xpusim.sim.costs.batches import WorkAndTraffic, stack, stacks_exactly, structure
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

CostRequest: TypeAlias = tuple[Machine, Work, tuple[OperandTraffic, ...], OwnKernel | None]
PlacementRequest: TypeAlias = tuple[
    Machine, Work, tuple[OperandTraffic, ...], tuple[int | None, ...]
]
_Request = TypeVar("_Request", CostRequest, PlacementRequest)
_Result = TypeVar("_Result")

_REMEMBERED = 8192
_costs: OrderedDict[Hashable, Cost] = OrderedDict()
_placements: OrderedDict[Hashable, list[float]] = OrderedDict()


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


def estimate_cost(
    machine: Machine, work: Work, flows: tuple[OperandTraffic, ...], own: OwnKernel | None = None
) -> Cost:
    """The cost of the fastest plan, with the machine to itself."""
    request = machine, work, flows, own if own and any(own) else None
    return _costs.get(request) or _remember(_costs, request, _cost_batch([request])[0])


def estimate_costs(requests: Sequence[CostRequest]) -> list[Cost]:
    """What `estimate_cost` gives for each request, with those of one structure costed at once."""
    plain = [(*each[:3], each[3] if any(each[3] or ()) else None) for each in requests]
    return _in_batches(plain, _costs, _cost_batch)


def estimate_placements(
    machine: Machine, work: Work, flows: tuple[OperandTraffic, ...], bits: tuple[int | None, ...]
) -> list[float]:
    """The seconds for each choice of operands in L3. Flow i is there if bit `bits[i]` is set."""
    return estimate_placements_batch([(machine, work, flows, bits)])[0]


def estimate_placements_batch(requests: Sequence[PlacementRequest]) -> list[list[float]]:
    """What `estimate_placements` gives for each request."""
    return _in_batches(requests, _placements, _placement_batch)


def forget_costs() -> None:
    """Drop every remembered cost, so that a benchmark starts cold."""
    _costs.clear()
    _placements.clear()


def _remember(memo: OrderedDict[Hashable, _Result], request: Hashable, result: _Result) -> _Result:
    memo[request] = result
    if len(memo) > _REMEMBERED:
        memo.popitem(last=False)
    return result


def _in_batches(
    requests: Sequence[_Request],
    memo: OrderedDict[Hashable, _Result],
    evaluate: Callable[[Sequence[_Request]], list[_Result]],
) -> list[_Result]:
    results: list[Any] = [memo.get(request) for request in requests]
    positions: dict[_Request, list[int]] = defaultdict(list)
    for position, request in enumerate(requests):
        if results[position] is None:
            positions[request].append(position)
    batches: dict[Hashable, list[_Request]] = defaultdict(list)
    for request in positions:
        machine, work, flows, option = request
        alone = isinstance(work, Transfer | Programs) or not stacks_exactly(work)
        key = request if alone else (machine, structure(machine, work, flows), option)
        batches[key].append(request)
    for batch in batches.values():
        for request, result in zip(batch, evaluate(batch), strict=True):
            _remember(memo, request, result)
            for position in positions[request]:
                results[position] = result
    return results


def _stacked(batch: Sequence[_Request]) -> WorkAndTraffic:
    """One launch stays in plain numbers, which are quicker than arrays of one."""
    return stack([request[1:3] for request in batch]) if len(batch) > 1 else batch[0][1:3]


def _cost_batch(batch: Sequence[CostRequest]) -> list[Cost]:
    machine, work, flows, own = batch[0]
    if isinstance(work, Transfer):
        return [transfers.transfer(machine, work, flows)]
    if isinstance(work, Programs):
        return [estimate_programs(machine, work, flows)]
    algorithms = bills(machine, *_stacked(batch), own)
    timed = [np.asarray(bill.close()).reshape(len(batch), -1) for bill in algorithms]
    plans = [seconds.argmin(axis=1).tolist() for seconds in timed]
    costs = []
    for row in range(len(batch)):
        fastest = [seconds.item(row, plan[row]) for seconds, plan in zip(timed, plans, strict=True)]
        best = fastest.index(min(fastest))
        costs.append(algorithms[best].cost(plans[best][row], row))
    return costs


def _placement_batch(batch: Sequence[PlacementRequest]) -> list[list[float]]:
    machine, work, flows, bits = batch[0]
    count = 2 ** max((bit + 1 for bit in bits if bit is not None), default=0)
    if count == 1 or isinstance(work, Transfer):
        costs = estimate_costs([(*request[:3], None) for request in batch])
        return [[cost.seconds] * count for cost in costs]
    if isinstance(work, Programs):
        each = (_placed(flows, bits, choice) for choice in range(count))
        return [[estimate_cost(machine, work, placed).seconds for placed in each]]
    work, flows = _stacked(batch)
    choices = np.arange(count)[:, None, None]
    placed = [
        flow if bit is None else flow._replace(in_l3=choices >> bit & 1)
        for flow, bit in zip(flows, bits, strict=True)
    ]
    fastest = [bill.close().min(axis=2) for bill in bills(machine, work, placed)]
    seconds: list[list[float]] = np.min(fastest, axis=0).T.tolist()
    return seconds


def _placed(
    flows: tuple[OperandTraffic, ...], bits: tuple[int | None, ...], choice: int
) -> tuple[OperandTraffic, ...]:
    return tuple(
        flow._replace(level="l3") if bit is not None and choice >> bit & 1 else flow
        for flow, bit in zip(flows, bits, strict=True)
    )
