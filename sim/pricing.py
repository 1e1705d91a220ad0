"""The cost of each launch of a trace, with its device to itself."""

from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain
from math import prod

from xpusim.configs import DeviceSpec
from xpusim.configs.stacks import load_stack
from xpusim.memory.space import round_up
from xpusim.memory.strides import runs, span_bytes
from xpusim.sim.costs import estimate_costs
from xpusim.sim.costs.accumulator import Cost
from xpusim.sim.machine import Machine, describe
from xpusim.sim.memories import HOST_PREFIX
from xpusim.sim.reuse import CacheAccess, Distances, ReuseCounter, reuse_distances
from xpusim.sim.trace import Alloc, Block, Launch, Task, Trace, TraceEvent, View
from xpusim.sim.work import OperandTraffic, Transfer

_HOST_MEMORY = f"{HOST_PREFIX}gm"


@dataclass(slots=True, eq=False)
class PlacedTask:
    """A task on one device, with its operands' levels and reuse. Like launches share one.

    `spilled` says of each operand whether it is scratch that was meant for L3.
    """

    task: Task
    device: int
    spec: DeviceSpec
    machine: Machine
    operands: tuple[OperandTraffic, ...]
    spilled: tuple[bool, ...]
    cost: Cost = field(init=False)


def machines_of(trace: Trace) -> list[Machine]:
    return [describe(spec, HOST_PREFIX * is_host) for spec, is_host in trace.devices]


def per_operand(task: Task, items: Iterable[int]) -> list[int]:
    """One item for each view becomes one for each way in which it is moved."""
    return [
        item
        for view, item in zip(task.views, items, strict=True)
        for _ in range(view.reads + view.writes)
    ]


def operand_traffic(
    machine: Machine, task: Task, levels: Iterable[str | None]
) -> tuple[OperandTraffic, ...]:
    """The bytes that a task moves, given the level of each of its views."""
    operands = []
    for view, level in zip(task.views, levels, strict=True):
        over_link = level == _HOST_MEMORY and isinstance(task.work, Transfer)
        if level is None or not (over_link or level in machine.levels):
            level = machine.main  # another device's memory, which the checks have reported
        nbytes = _bytes_moved(view, machine.levels.get(level, machine.levels[machine.main]).line)
        if view.reads:
            operands.append(OperandTraffic(view.operand, level, nbytes, False))
        if view.writes:
            operands.append(OperandTraffic(view.operand, level, nbytes, True))
    return tuple(operands)


def _bytes_moved(view: View, line: int) -> int:
    """A strided view moves whole lines, used or not."""
    layout = view.shape, view.strides, view.dtype.itemsize
    run, repeats = runs(*layout)
    if not repeats:
        return round(run * view.coverage)
    return min(span_bytes(*layout), prod(count for count, _ in repeats) * round_up(run, line))


def place_tasks(trace: Trace, launches: list[Launch]) -> list[PlacedTask]:
    """For each of a trace's launches, all that its cost depends on."""
    machines = machines_of(trace)
    table = {each.buffer: each.block for each in _allocs(trace)}
    placed = _at_levels(trace, launches, table, {})
    cached = {launch.device for launch in launches if machines[launch.device].cache}
    for device in sorted(cached):
        accesses = _CacheAccesses(device, cached, launches, placed, table)
        _add_reuse(accesses, reuse_distances(accesses, trace.spec.cache), {})
    return placed


def _at_levels(
    trace: Trace,
    launches: list[Launch],
    table: Mapping[int, Block],
    known: dict[object, PlacedTask],
) -> list[PlacedTask]:
    machines, placed = machines_of(trace), []
    for launch in launches:
        blocks = list(map(table.get, launch.buffers))
        places = [each and (each.level, each.l3_free_bytes is not None) for each in blocks]
        key = (launch.task, launch.device, *places)
        if (found := known.get(key)) is None:
            task, machine = launch.task, machines[launch.device]
            operands = operand_traffic(machine, task, (each and each[0] for each in places))
            spilled = tuple(map(bool, per_operand(task, (bool(e and e[1]) for e in places))))
            spec = trace.devices[launch.device].spec
            found = known[key] = PlacedTask(task, launch.device, spec, machine, operands, spilled)
        placed.append(found)
    return placed


def price(trace: Trace, launches: list[Launch]) -> list[PlacedTask]:
    """As `place_tasks`, with the costs, which are found in batches."""
    return _costed(trace, place_tasks(trace, launches))


class RunningPrices:
    """The prices of one card's launches while its program runs, from a cold cache."""

    def __init__(self, trace: Trace) -> None:
        self._trace, self._cache = trace, ReuseCounter()
        self._blocks: dict[int, Block] = {}
        self._known: dict[object, PlacedTask] = {}

    def price(self, events: Iterable[TraceEvent], launches: list[Launch]) -> list[PlacedTask]:
        """The launches are those among the events, which follow on from the last call's."""
        self._blocks.update((each.buffer, each.block) for each in events if type(each) is Alloc)
        placed = _at_levels(self._trace, launches, self._blocks, self._known)
        if placed and placed[0].machine.cache:
            accesses = _CacheAccesses(0, {0}, launches, placed, self._blocks)
            _add_reuse(accesses, map(self._cache.distances, accesses), self._known)
        return _costed(self._trace, placed)


def _costed(trace: Trace, placed: list[PlacedTask]) -> list[PlacedTask]:
    stack = load_stack(trace.spec.host.stack)
    distinct = [each for each in dict.fromkeys(placed) if not hasattr(each, "cost")]
    requests = [
        (each.machine, each.task.work, each.operands, stack.costs(each.task.operator).kernel)
        for each in distinct
    ]
    for each, cost in zip(distinct, estimate_costs(requests), strict=True):
        each.cost = cost
    return placed


def _allocs(trace: Trace) -> Iterator[Alloc]:
    return (each for each in chain(trace.resident, trace.events) if type(each) is Alloc)


class _CacheAccesses:
    """What a device's launches, and the copies of `copiers`, do to its cache, made on each pass."""

    def __init__(
        self,
        device: int,
        copiers: Container[int],
        launches: list[Launch],
        placed: list[PlacedTask],
        blocks: Mapping[int, Block],
    ) -> None:
        self._launches, self.placed, self._blocks = launches, placed, blocks
        self._device, self._copiers = device, copiers

    def positions(self) -> Iterator[int]:
        return (
            position
            for position, launch in enumerate(self._launches)
            if launch.task.phase == "compute"
            if launch.device == self._device
            or (type(launch.task.work) is Transfer and launch.device in self._copiers)
        )

    def __iter__(self) -> Iterator[CacheAccess]:
        for position in self.positions():
            launch, addresses = self._launches[position], list[int | None]()
            for view, buffer, offset in zip(
                launch.task.views, launch.buffers, launch.offsets, strict=True
            ):
                block = self._blocks.get(buffer)
                addresses += [block and block.address + offset] * (view.reads + view.writes)
            bypasses = type(launch.task.work) is Transfer
            yield CacheAccess(self.placed[position].operands, tuple(addresses), bypasses)


def _add_reuse(
    accesses: _CacheAccesses, reuse: Iterable[Distances], known: dict[object, PlacedTask]
) -> None:
    placed = accesses.placed
    for position, distances in zip(accesses.positions(), reuse, strict=True):
        cold = placed[position]
        if (found := known.get(key := (cold, distances))) is None:
            pairs = zip(cold.operands, distances, strict=True)
            operands = tuple(each._replace(distance=distance) for each, distance in pairs)
            found = known[key] = PlacedTask(
                cold.task, cold.device, cold.spec, cold.machine, operands, cold.spilled
            )
        placed[position] = found
