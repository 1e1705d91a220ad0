"""How long each tensor lives, and which of them go in L3."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

from xpusim.configs import DeviceSpec
from xpusim.devices.allocator import Place
from xpusim.memory import placement
from xpusim.memory.arena import ARENA_ALIGNMENT
from xpusim.memory.placement import Item, Problem, Strategy, Term
from xpusim.memory.space import round_up
from xpusim.models.executor import Placement
from xpusim.models.files import at_node
from xpusim.models.graph import RESHAPE, Graph, Node, Value
from xpusim.models.probe import SCRATCH, Output, Prober, Profile, Step
from xpusim.sim.costs import estimate_placements
from xpusim.sim.programs import Programs
from xpusim.sim.trace import Launch
from xpusim.sim.work import Convolution, Gemm, OperandTraffic

# A launch is priced for every placement of this many operands; more are priced one by one.
_JOINT_OPERANDS = 6


@dataclass(slots=True, eq=False)
class LiveRange:
    """The memory behind a tensor and its views. `item` is its number if it may go in L3."""

    value: Value
    first: int
    last: int
    item: int | None = None


class Usage(NamedTuple):
    """The bytes held while one node runs, beside the weights. Inputs count as activations."""

    activations: int
    scratch: int
    in_l3: int


class MemoryPlan:
    """Weights, inputs and outputs stay in global memory, as L3 is the context's only for a run."""

    def __init__(self, graph: Graph, profiles: Sequence[Profile], spec: DeviceSpec) -> None:
        self.graph = graph
        self.profiles = profiles
        self.alignment = spec.gm.alignment
        self.weights = graph.weights()
        self.weight_bytes = sum(self.footprint(value) for value in self.weights)
        end = max(0, len(graph.nodes) - 1)
        self._life_of = {value: LiveRange(value, 0, end) for value in graph.inputs}
        for step, (node, profile) in enumerate(zip(graph.nodes, profiles, strict=True)):
            self._follow(step, node, profile)
        self.lives = list(dict.fromkeys(self._life_of.values()))
        pinned = {self._life_of.get(v) for v in (*graph.inputs, *graph.outputs.values())}
        items: list[Item] = []
        for life in self.lives:
            if life in pinned:
                life.last = end
            elif life.value.nbytes:
                life.item = len(items)
                items.append(
                    Item(round_up(life.value.nbytes, ARENA_ALIGNMENT), life.first, life.last)
                )
        self._scratch: dict[int, int] = {}
        for step, profile in enumerate(profiles):
            if profile.scratch_bytes:
                self._scratch[step] = len(items)
                nbytes = round_up(profile.scratch_bytes, ARENA_ALIGNMENT)
                items.append(Item(nbytes, step, step, scratch=True))
        self.problem = Problem(items, _Lazy(self._terms()))
        self.offsets: dict[int, int] = {}

    def place(self, capacity: int, strategy: Strategy) -> None:
        self.offsets = placement.plan(self.problem, usable(capacity), strategy)

    def footprint(self, value: Value) -> int:
        return round_up(value.nbytes, self.alignment)

    def placements(self) -> dict[Node, Placement]:
        placements = {}
        for step, (node, profile) in enumerate(zip(self.graph.nodes, self.profiles, strict=True)):
            values = (*node.inputs, *node.outputs)
            places = [
                Place() if slot is None else Place(values[slot].name, self._offset(values[slot]))
                for slot in profile.requests
            ]
            placements[node] = Placement(places, self.offsets.get(self._scratch.get(step, -1)))
        return placements

    def usage(self) -> list[Usage]:
        """For each node; a graph without nodes has one entry."""
        steps = max(1, len(self.profiles))
        changes, l3_changes = [0] * (steps + 1), [0] * (steps + 1)
        for life in self.lives:
            nbytes = self.footprint(life.value)
            for each in (changes, l3_changes)[: 1 + (life.item in self.offsets)]:
                each[life.first] += nbytes
                each[life.last + 1] -= nbytes
        return [
            Usage(
                live,
                profile.scratch_bytes + profile.temporary_bytes,
                in_l3 + profile.scratch_bytes * (self._scratch.get(step) in self.offsets),
            )
            for step, (profile, live, in_l3) in enumerate(
                zip(
                    self.profiles or [Profile(())],
                    accumulate(changes),
                    accumulate(l3_changes),
                    strict=False,
                )
            )
        ]

    def _follow(self, step: int, node: Node, profile: Profile) -> None:
        life_of = self._life_of
        for value in node.inputs:
            if (life := life_of.get(value)) is not None:
                life.last = max(life.last, step)
        slots = (*node.inputs, *node.outputs)
        for value, output in zip(node.outputs, profile.outputs, strict=True):
            if output.alias is None:
                life_of[value] = LiveRange(value, step, step)
            elif slots[output.alias] in life_of:
                life_of[value] = life_of[slots[output.alias]]

    def _item(self, value: Value) -> int | None:
        life = self._life_of.get(value)
        return life.item if life else None

    def _offset(self, value: Value) -> int | None:
        item = self._item(value)
        return None if item is None else self.offsets.get(item)

    def _terms(self) -> Iterator[Term]:
        for step, (node, profile) in enumerate(zip(self.graph.nodes, self.profiles, strict=True)):
            by_slot: dict[int | None, int | None] = dict(
                enumerate(map(self._item, (*node.inputs, *node.outputs)))
            )
            by_slot[SCRATCH] = self._scratch.get(step)
            for each in profile.steps:
                owners = [by_slot.get(slot) for slot in each.slots]
                items = [item for item in dict.fromkeys(owners) if item is not None]
                if len(items) <= _JOINT_OPERANDS:
                    yield _term(each, owners, items)
                    continue
                yield _term(each, owners, [])
                yield from _separate_terms(each, owners)


def usable(l3_bytes: int) -> int:
    return l3_bytes - l3_bytes % ARENA_ALIGNMENT


def profile_nodes(graph: Graph, prober: Prober) -> list[Profile]:
    profiles = []
    for node in graph.nodes:
        with at_node(node.layer, node.op, node.inputs):
            profiles.append(prober.of(node))
    return profiles


def profile_shapes(graph: Graph) -> list[Profile]:
    """Results alone, for a graph too large for its operators to be tried."""
    return [
        Profile(
            tuple(Output(v.shape, v.dtype, 0 if node.op == RESHAPE else None) for v in node.outputs)
        )
        for node in graph.nodes
    ]


def _term(step: Step, owners: Sequence[int | None], items: list[int]) -> Term:
    launch = step.launch
    bits = tuple(items.index(owner) if owner in items else None for owner in owners)
    return Term(tuple(items), estimate_placements(launch.machine, launch.work, launch.flows, bits))


def _separate_terms(step: Step, owners: Sequence[int | None]) -> Iterator[Term]:
    """What each item saves alone. The other operands are pooled, or the work would be quadratic."""
    launch, apart = step.launch, _named_flows(step.launch)
    pools: dict[OperandTraffic, int] = defaultdict(int)
    positions: dict[int, list[int]] = defaultdict(list)
    for position, (flow, owner) in enumerate(zip(launch.flows, owners, strict=True)):
        if position not in apart:
            pools[_kind(flow)] += flow.nbytes
        if owner is not None:
            positions[owner].append(position)
    for item, own in positions.items():
        others = dict(pools)
        flows = [launch.flows[position] for position in apart]
        bits = [0 if owners[position] == item else None for position in apart]
        for flow in (launch.flows[position] for position in own if position not in apart):
            others[_kind(flow)] -= flow.nbytes
            flows.append(flow._replace(operand=""))  # so that like operands share a price
            bits.append(0)
        flows += [kind._replace(nbytes=nbytes) for kind, nbytes in others.items() if nbytes]
        bits += [None] * (len(flows) - len(bits))
        outside, inside = estimate_placements(
            launch.machine, launch.work, tuple(flows), tuple(bits)
        )
        yield Term((item,), (0.0, inside - outside))


def _named_flows(launch: Launch) -> Collection[int]:
    """The positions of those that the cost model tells apart from the rest."""
    if isinstance(launch.work, Programs):
        return range(len(launch.flows))
    names = (launch.work.a, launch.work.b) if isinstance(launch.work, Gemm | Convolution) else ()
    return [i for i, flow in enumerate(launch.flows) if i == 0 or flow.operand in names]


def _kind(flow: OperandTraffic) -> OperandTraffic:
    return flow._replace(operand="", nbytes=0)


class _Lazy(Sequence[Term]):
    """Pricing is slow, and is not needed where everything fits."""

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
