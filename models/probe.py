"""Learning what a node does by calling its operator on tensors that hold nothing.

The operator itself is then the only statement of its shapes, its launches and its scratch.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from xpusim.configs import DeviceSpec
from xpusim.devices import Context, InvalidArgument, PreconditionNotMet
from xpusim.devices.device import Precision
from xpusim.devices.planned import boundless
from xpusim.kernels.dispatch import call
from xpusim.kernels.transforms import tensors_in
from xpusim.memory import DType, Tensor
from xpusim.memory.allocation import Allocation
from xpusim.memory.buffer import Buffer, StorageRef
from xpusim.memory.sites import Site, attributed_to
from xpusim.models.graph import RESHAPE, Argument, Node, Value, map_args
from xpusim.numerics.arrays import Shape
from xpusim.sim.costs import estimate_cost
from xpusim.sim.trace import Allocated, Launch, Released, Spill, TraceEvent

# A slot is a position among a node's inputs and then its outputs, or this.
SCRATCH = -1
# Saves looking for a line of the user's behind each action.
_NOWHERE = Site("", 0)
_STAND_IN_SHIFT = 68


class Output(NamedTuple):
    """`alias` is the earlier slot whose memory it shares, if it does."""

    shape: Shape
    dtype: DType
    alias: int | None = None


class Step(NamedTuple):
    """A launch with all its operands in global memory, and the slot of each flow, if it has one."""

    launch: Launch
    slots: tuple[int | None, ...]


@dataclass
class Profile:
    """`requests` holds the slot of each tensor that the operator asks for, in order.

    `scratch_bytes` is the most that it would like in L3, and `temporary_bytes` its other needs.
    """

    outputs: tuple[Output, ...]
    steps: tuple[Step, ...] = ()
    requests: tuple[int | None, ...] = ()
    scratch_bytes: int = 0
    temporary_bytes: int = 0
    on_host: bool = False

    @cached_property
    def seconds(self) -> float:
        """Its launches' time with cold caches and no L3."""
        launches = (step.launch for step in self.steps)
        return sum(estimate_cost(each.machine, each.work, each.flows).seconds for each in launches)

    @cached_property
    def nbytes(self) -> int:
        """The bytes of its launches' operands."""
        return sum(flow.nbytes for step in self.steps for flow in step.launch.flows)


class Prober:
    """With `values`, a kernel that reads its inputs on the host is tried on zeros."""

    def __init__(
        self,
        spec: DeviceSpec,
        precision: Precision = "native",
        *,
        values: bool = False,
        cpu_fallback: bool = True,
        blacklist: frozenset[str] = frozenset(),
    ) -> None:
        self.spec = spec
        self.precision = precision
        self._values = values
        self._cpu_fallback = cpu_fallback
        self._blacklist = blacklist
        self._profiles: dict[object, Profile] = {}
        self._by_node: dict[Node, Profile] = {}
        self._empty = self.context(values=False)

    def context(self, *, values: bool, precision: Precision | None = None) -> Context:
        """An unchecked context on the device, with no limit to its memory."""
        ctx = boundless(self.spec, values=values, precision=precision or self.precision)
        ctx.cpu_fallback, ctx.blacklist = self._cpu_fallback, set(self._blacklist)
        return ctx

    @cached_property
    def evaluator(self) -> Context:
        """Where constants are computed."""
        return boundless(self.spec, values=True, precision="float32")

    def of(self, node: Node) -> Profile:
        if node not in self._by_node:
            self._by_node[node] = self.profile(node.op, node.args, node.attrs)
        return self._by_node[node]

    def profile(self, op: str, args: Sequence[Argument], attrs: Mapping[str, Any]) -> Profile:
        if op == RESHAPE:
            assert isinstance(args[0], Value)
            return Profile((Output(attrs["shape"], args[0].dtype, 0),))
        # The types are in the key because 1, 1.0 and True are equal.
        settings = tuple((name, value, type(value)) for name, value in attrs.items())
        key = (
            op,
            map_args(args, lambda value: (value.shape, value.dtype, value.strides)),
            settings,
        )
        if key not in self._profiles:
            with attributed_to(_NOWHERE):
                try:
                    self._profiles[key] = _observe(self._empty, op, args, attrs)
                except PreconditionNotMet:
                    if not self._values:
                        raise
                    self._profiles[key] = _observe(self.context(values=True), op, args, attrs)
        return self._profiles[key]


def _observe(ctx: Context, op: str, args: Sequence[Argument], attrs: Mapping[str, Any]) -> Profile:
    inputs: list[Tensor] = []

    def stand_in(value: Value) -> Tensor:
        # No allocator is asked, as that is slow. Each lies far above all that one gives.
        address = (len(inputs) + 1) << _STAND_IN_SHIFT
        steps = zip(value.shape, value.strides or (), strict=False)
        span = (1 + sum((dim - 1) * step for dim, step in steps)) * value.dtype.itemsize
        nbytes = span if value.strides else value.nbytes
        allocation = Allocation(value.name, "gm", ctx.device.gm, address, nbytes, "tensor")
        buffer = Buffer(StorageRef(allocation, ctx, None), value.dtype)
        inputs.append(Tensor(value.shape, value.dtype, buffer, strides=value.strides))
        if ctx.device.values:
            allocation.bytes().fill(0)
        else:
            allocation.values_absent = True
        return inputs[-1]

    operands = map_args(args, stand_in)
    ctx.device.trace.reset()
    results = tensors_in(call(ctx, op, *operands, **attrs))
    if not results:
        raise InvalidArgument(f"{op} returns no tensor, so it cannot be part of a model.")
    slots: dict[Allocation, int] = {}
    outputs = []
    for slot, tensor in enumerate([*inputs, *results]):
        first = slots.setdefault(tensor.buffer.allocation, slot)
        if slot >= len(inputs):
            outputs.append(Output(tensor.shape, tensor.dtype, None if first == slot else first))
    return _read_trace(ctx, ctx.device.trace.events, slots, len(inputs), tuple(outputs))


def _read_trace(
    ctx: Context,
    events: Sequence[TraceEvent],
    slots: dict[Allocation, int],
    input_count: int,
    outputs: tuple[Output, ...],
) -> Profile:
    spilled = {event.allocation for event in events if isinstance(event, Spill)}
    live: dict[Allocation, int | None] = dict(slots)
    held: Counter[int | None] = Counter()
    peak: Counter[int | None] = Counter()
    steps, requests = [], []
    # Most operands start where their allocations do, which saves searching for them.
    starts = {each.address: each for each, slot in slots.items() if slot < input_count}
    for event in events:
        if isinstance(event, Allocated) and ctx.device.owns(new := event.allocation):
            wants_l3 = new.kind == "scratch" and (new.level == "l3" or new in spilled)
            live[new] = slot = SCRATCH if wants_l3 else slots.get(new)
            starts[new.address] = new
            held[slot] += new.footprint
            peak[slot] = max(peak[slot], held[slot])
            if new.kind == "tensor":
                requests.append(slot)
        elif isinstance(event, Released) and event.allocation in live:
            held[live.pop(event.allocation)] -= event.allocation.footprint
        elif isinstance(event, Launch) and event.phase == "compute":
            # A result may lie where a temporary did, so the newest owner of an address is asked.
            owners = tuple(_slot_at(live, starts, address) for address in event.addresses)
            flows = tuple(f._replace(level="gm") if f.level == "l3" else f for f in event.flows)
            steps.append(Step(replace(event, flows=flows), owners))
    on_host = any(step.launch.machine is not ctx.device.machine for step in steps)
    return Profile(outputs, tuple(steps), tuple(requests), peak[SCRATCH], peak[None], on_host)


def _slot_at(
    live: dict[Allocation, int | None], starts: Mapping[int, Allocation], address: int
) -> int | None:
    if (first := starts.get(address)) and first.nbytes and first in live:
        return live[first]
    for allocation in reversed(live):
        if allocation.address <= address < allocation.address + allocation.nbytes:
            return live[allocation]
    return None
