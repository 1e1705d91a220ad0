"""Cost models: from a description of work and its operands' bytes to time and traffic."""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from xpusim.configs.stacks import OwnKernel
from xpusim.sim.costs import collectives, stack_kernels, transfers
from xpusim.sim.costs.accumulator import Cost, CostAccumulator
from xpusim.sim.costs.batches import WorkAndTraffic, stack, stacks_exactly, structure
from xpusim.sim.costs.hardware import Machine
from xpusim.sim.costs.limiting import within_limit
from xpusim.sim.costs.programs import estimate_programs
from xpusim.sim.programs import Programs
from xpusim.sim.work import Collective, Operands, OperandTraffic, Transfer, Work

CostRequest: TypeAlias = tuple[Machine, Work, tuple[OperandTraffic, ...], OwnKernel | None]
PlacementRequest: TypeAlias = tuple[
    Machine, Work, tuple[OperandTraffic, ...], tuple[int | None, ...]
]
_Request = TypeVar("_Request", CostRequest, PlacementRequest)
_Result = TypeVar("_Result")

_REMEMBERED = 8192
_costs: OrderedDict[Hashable, Cost] = OrderedDict()
_placements: OrderedDict[Hashable, list[float]] = OrderedDict()


def accumulate(
    machine: Machine, work: Work, operands: Operands, own: OwnKernel | None = None
) -> list[CostAccumulator]:
    """One accumulator for each algorithm that can do the work, with a stack's `own` kernel."""
    algorithms = machine.algorithms[type(work)].accumulate(machine, work, operands)
    if own and any(own):
        for accumulator in algorithms:
            stack_kernels.charge(accumulator, machine, work, operands, own)
    return algorithms


def estimate_cost(
    machine: Machine, work: Work, operands: tuple[OperandTraffic, ...], own: OwnKernel | None = None
) -> Cost:
    """The cost of the fastest plan, with the machine to itself."""
    request = machine, work, operands, own if own and any(own) else None
    return _costs.get(request) or _remember(_costs, request, _cost_batch([request])[0])


def estimate_costs(requests: Sequence[CostRequest]) -> list[Cost]:
    """What `estimate_cost` gives for each request, with those of one structure costed at once."""
    plain = [(*each[:3], each[3] if any(each[3] or ()) else None) for each in requests]
    return _in_batches(plain, _costs, _cost_batch)


def estimate_placements_batch(requests: Sequence[PlacementRequest]) -> list[list[float]]:
    """For each request, the seconds for each choice of operands in L3.

    Operand i is there if the choice has the bit that the request's last item names for it.
    """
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
        machine, work, operands, option = request
        alone = isinstance(work, Transfer | Collective | Programs) or not stacks_exactly(work)
        key = request if alone else (machine, structure(machine, work, operands), option)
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
    machine, work, operands, own = batch[0]
    if isinstance(work, Transfer):
        return [within_limit(machine, transfers.transfer(machine, work, operands))]
    if isinstance(work, Collective):
        return [collectives.collective(machine, work, operands)]
    if isinstance(work, Programs):
        return [within_limit(machine, estimate_programs(machine, work, operands))]
    algorithms = accumulate(machine, *_stacked(batch), own)
    timed = [accumulator.finalize().reshape(len(batch), -1) for accumulator in algorithms]
    # Each launch's fastest plan, counted through all the algorithms' plans in turn.
    fastest = np.concatenate(timed, axis=1).argmin(axis=1).tolist()
    costs: dict[int, Cost] = {}
    first = 0
    for accumulator, seconds in zip(algorithms, timed, strict=True):
        end = first + seconds.shape[1]
        if won := [launch for launch, plan in enumerate(fastest) if first <= plan < end]:
            plans = [fastest[launch] - first for launch in won]
            costs.update(zip(won, accumulator.costs(won, plans), strict=True))
        first = end
    return [costs[launch] for launch in range(len(batch))]


def _placement_batch(batch: Sequence[PlacementRequest]) -> list[list[float]]:
    machine, work, operands, bits = batch[0]
    count = 2 ** max((bit + 1 for bit in bits if bit is not None), default=0)
    if count == 1 or isinstance(work, Transfer | Collective):
        costs = estimate_costs([(*request[:3], None) for request in batch])
        return [[cost.seconds] * count for cost in costs]
    if isinstance(work, Programs):
        each = (_placed(operands, bits, choice) for choice in range(count))
        return [[estimate_cost(machine, work, placed).seconds for placed in each]]
    work, operands = _stacked(batch)
    choices = np.arange(count)[:, None, None]
    placed = [
        traffic if bit is None else traffic._replace(in_l3=choices >> bit & 1)
        for traffic, bit in zip(operands, bits, strict=True)
    ]
    fastest = [
        accumulator.finalize().min(axis=2) for accumulator in accumulate(machine, work, placed)
    ]
    seconds: list[list[float]] = np.min(fastest, axis=0).T.tolist()
    return seconds


def _placed(
    operands: tuple[OperandTraffic, ...], bits: tuple[int | None, ...], choice: int
) -> tuple[OperandTraffic, ...]:
    return tuple(
        traffic._replace(level="l3") if bit is not None and choice >> bit & 1 else traffic
        for traffic, bit in zip(operands, bits, strict=True)
    )
