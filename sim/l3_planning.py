"""What a model's trace asks of memory at each step, and which of its buffers go in L3."""

from collections import defaultdict
from collections.abc import Collection, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from xpusim.configs import DeviceSpec, XPUSpec
from xpusim.memory import placement
from xpusim.memory.allocators import ARENA_ALIGNMENT, SCRATCH, PlanKey
from xpusim.memory.placement import Item, Problem, Strategy, Term
from xpusim.memory.placement.lifetimes import live_bytes
from xpusim.memory.space import round_up
from xpusim.sim.costs import PlacementRequest, estimate_placements_batch
from xpusim.sim.pricing import machines_of, operand_traffic, per_operand
from xpusim.sim.programs import Programs
from xpusim.sim.trace import Alloc, Free, Launch, LayerEnd, LayerStart, ModelStart, Trace
from xpusim.sim.work import Attention, Convolution, Gemm, OperandTraffic, Work

# A launch is priced for every placement of this many operands; more are priced one by one.
_JOINT_OPERANDS = 6


@dataclass(slots=True, eq=False)
class LiveRange:
    """An input or an activation, alive from step `first` to step `last` inclusive.

    `key` is how an allocator knows its request, and `item` its number if it may go in L3.
    """

    alloc: Alloc
    key: PlanKey
    first: int
    last: int
    item: int | None = None


@dataclass(slots=True, eq=False)
class ModelStep:
    """One node's launches, the most scratch that it would like in L3, and its other needs."""

    layer: LayerStart
    launches: list[Launch] = field(default_factory=list)
    scratch: list[Alloc] = field(default_factory=list)
    scratch_bytes: int = 0
    temporary_bytes: int = 0
    item: int | None = None


class StepUsage(NamedTuple):
    """The bytes held while one node runs, beside the weights. Inputs count as activations."""

    activations: int
    scratch: int
    in_l3: int


class L3Demand:
    """The live ranges in a model's trace, as a problem for the L3 planner.

    Weights, inputs and outputs stay in global memory, as L3 is the context's only for a run.
    """

    def __init__(self, trace: Trace) -> None:
        self._machines, self._alignment = machines_of(trace), trace.spec.gm.alignment
        self.model = next(each for each in trace.events if type(each) is ModelStart)
        self.steps: list[ModelStep] = []
        self.ranges: list[LiveRange] = []
        self.weights: dict[int, int] = dict.fromkeys(self.model.weights, 0)
        self._levels: dict[int, str] = {}
        items: list[Item] = []
        for each in self._read(trace):
            if each.alloc.nbytes:
                each.item = len(items)
                nbytes = round_up(each.alloc.nbytes, ARENA_ALIGNMENT)
                items.append(Item(nbytes, each.first, each.last))
        for number, step in enumerate(self.steps):
            if step.scratch_bytes:
                step.item = len(items)
                items.append(Item(step.scratch_bytes, number, number, scratch=True))
        self.problem = Problem(items, _LazyTerms(self._terms()))

    def plan(self, capacity: int, strategy: Strategy, *, quick: bool = False) -> dict[int, int]:
        """The offset of each item that goes in L3."""
        return placement.plan(self.problem, capacity, strategy, quick=quick)

    def by_request(self, offsets: Mapping[int, int]) -> dict[PlanKey, int]:
        """A plan as `PlannedL3` takes it."""
        items = {each.key: each.item for each in self.ranges}
        items |= {(number, SCRATCH): step.item for number, step in enumerate(self.steps)}
        return {
            key: offsets[item]
            for key, item in items.items()
            if item is not None and item in offsets
        }

    def placed(self) -> set[int]:
        """The items that the trace itself has in L3."""
        owners = [(each.item, [each.alloc]) for each in self.ranges]
        owners += [(step.item, step.scratch) for step in self.steps]
        return {
            item
            for item, allocs in owners
            if item is not None and any(a.nbytes and a.block.level == "l3" for a in allocs)
        }

    def footprint(self, nbytes: int) -> int:
        return round_up(nbytes, self._alignment)

    def usage(self, placed: Container[int]) -> list[StepUsage]:
        """For each step, with those items in L3. A model without nodes has one entry."""
        count = max(1, len(self.steps))
        spans = [(self.footprint(each.alloc.nbytes), each.first, each.last) for each in self.ranges]
        in_l3 = [span for span, each in zip(spans, self.ranges, strict=True) if each.item in placed]
        in_l3 += [(s.scratch_bytes, n, n) for n, s in enumerate(self.steps) if s.item in placed]
        scratch = [step.scratch_bytes + step.temporary_bytes for step in self.steps] or [0]
        return list(map(StepUsage, live_bytes(spans, count), scratch, live_bytes(in_l3, count)))

    def _read(self, trace: Trace) -> list[LiveRange]:
        """Fill in the steps and the ranges, and give those of the activations that are freed."""
        has_l3 = "l3" in self._machines[0].levels
        live: dict[int, LiveRange] = {}
        freed: set[LiveRange] = set()
        # Of the step in progress: the requests, and their sizes as they come and go.
        step, requests, changes = None, dict[int, tuple[Alloc, int]](), list[tuple[int, int]]()
        ordinal = 0
        for event in trace.events:
            if type(event) is Alloc:
                self._levels[event.buffer] = event.block.level.replace("l3", "gm")
                if event.buffer in self.weights:
                    self.weights[event.buffer] = self.footprint(event.nbytes)
                elif event.block.device == 0 and step:
                    requests[event.buffer] = event, ordinal
                    ordinal += event.kind == "tensor" and event.context == self.model.context
                    changes.append((event.buffer, 1))
                elif event.block.device == 0:
                    live[event.buffer] = LiveRange(event, (-1, 0), 0, 0)
                    self.ranges.append(live[event.buffer])
            elif type(event) is Free:
                if event.buffer in requests:
                    changes.append((event.buffer, -1))
                elif ended := live.pop(event.buffer, None):
                    ended.last = len(self.steps) - 1
                    freed.add(ended)
            elif type(event) is Launch and step and event.task.phase == "compute":
                step.launches.append(event)
            elif type(event) is LayerStart:
                self.steps.append(step := ModelStep(event))
                ordinal = 0
            elif type(event) is LayerEnd and step:
                number, gone = len(self.steps) - 1, {buffer for buffer, sign in changes if sign < 0}
                for buffer, (alloc, place) in requests.items():
                    if buffer not in gone:
                        live[buffer] = LiveRange(alloc, (number, place), number, number)
                        self.ranges.append(live[buffer])
                self._add_peaks(
                    step, [(requests[b][0], s) for b, s in changes if b in gone], has_l3
                )
                step, requests, changes = None, {}, []
        for each in live.values():
            each.last = max(0, len(self.steps) - 1)
        return [each for each in self.ranges if each in freed and each.key[0] >= 0]

    def _add_peaks(self, step: ModelStep, changes: list[tuple[Alloc, int]], has_l3: bool) -> None:
        scratch = temporary = 0
        for alloc, sign in changes:
            if has_l3 and alloc.kind == "scratch" and alloc.wanted != "gm":
                scratch += sign * round_up(alloc.nbytes, ARENA_ALIGNMENT)
                step.scratch += [alloc] * (sign > 0)
            else:
                temporary += sign * self.footprint(alloc.nbytes)
            step.scratch_bytes = max(step.scratch_bytes, scratch)
            step.temporary_bytes = max(step.temporary_bytes, temporary)

    def _terms(self) -> Iterator[Term]:
        item_of = {each.alloc.buffer: each.item for each in self.ranges}
        item_of |= {alloc.buffer: step.item for step in self.steps for alloc in step.scratch}
        # The items of each term, whether it is only what they save, and how to price it.
        asked: list[tuple[tuple[int, ...], bool, PlacementRequest]] = []
        for launch in (launch for step in self.steps for launch in step.launches):
            task, machine = launch.task, self._machines[launch.device]
            operands = operand_traffic(machine, task, map(self._levels.get, launch.buffers))
            owners = [item_of.get(buffer) for buffer in per_operand(task, launch.buffers)]
            items = tuple(item for item in dict.fromkeys(owners) if item is not None)
            joint = items if len(items) <= _JOINT_OPERANDS else ()
            bits = tuple(joint.index(owner) if owner in joint else None for owner in owners)
            asked.append((joint, False, (machine, task.work, operands, bits)))
            if joint != items:
                for item, own, bits in _one_by_one(task.work, operands, owners):
                    asked.append(((item,), True, (machine, task.work, own, bits)))
        answers = estimate_placements_batch([request for *_, request in asked])
        for (items, is_saving, _), seconds in zip(asked, answers, strict=True):
            yield Term(items, (0.0, seconds[1] - seconds[0]) if is_saving else seconds)


def l3_capacity(spec: DeviceSpec) -> int | None:
    """None for a device whose programs place nothing on chip."""
    return spec.l3.size if isinstance(spec, XPUSpec) else None


def _one_by_one(
    work: Work, operands: Sequence[OperandTraffic], owners: Sequence[int | None]
) -> Iterator[tuple[int, tuple[OperandTraffic, ...], tuple[int | None, ...]]]:
    """A launch for each item alone. The other operands are pooled, or this would be quadratic."""
    apart = _named_operands(work, operands)
    pools: dict[OperandTraffic, int] = defaultdict(int)
    positions: dict[int, list[int]] = defaultdict(list)
    for position, (operand, owner) in enumerate(zip(operands, owners, strict=True)):
        if position not in apart:
            pools[_pool_of(operand)] += operand.nbytes
        if owner is not None:
            positions[owner].append(position)
    for item, own in positions.items():
        others = dict(pools)
        listed = [operands[position] for position in apart]
        bits = [0 if owners[position] == item else None for position in apart]
        for operand in (operands[position] for position in own if position not in apart):
            others[_pool_of(operand)] -= operand.nbytes
            listed.append(operand._replace(operand=""))  # so that like operands share a cost
            bits.append(0)
        listed += [pool._replace(nbytes=nbytes) for pool, nbytes in others.items() if nbytes]
        yield item, tuple(listed), (*bits, *[None] * (len(listed) - len(bits)))


def _named_operands(work: Work, operands: Sequence[OperandTraffic]) -> Collection[int]:
    """The positions of those that the cost model tells apart from the rest."""
    if isinstance(work, Programs):
        return range(len(operands))
    names: tuple[str, ...] = ("q", "k", "v") if isinstance(work, Attention) else ()
    if isinstance(work, Gemm | Convolution):
        names = work.a, work.b
    return [i for i, each in enumerate(operands) if i == 0 or each.operand in names]


def _pool_of(operand: OperandTraffic) -> OperandTraffic:
    return operand._replace(operand="", nbytes=0)


class _LazyTerms(Sequence[Term]):
    """Terms that are priced when first read, as none is needed where everything fits."""

    def __init__(self, terms: Iterator[Term]) -> None:
        self._pending = terms

    @cached_property
    def _terms(self) -> list[Term]:
        return list(self._pending)

    def __len__(self) -> int:
        return len(self._terms)

    def __getitem__(self, index: Any) -> Any:
        return self._terms[index]

    def __iter__(self) -> Iterator[Term]:
        return iter(self._terms)
