"""Recording an operator once for each set of shapes, types and attributes.

The recording is then the only statement of the operator's results, its launches and its memory.
"""

import gc
import re
import threading
from collections import OrderedDict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from xpusim.configs import DeviceSpec
from xpusim.devices import Context, InvalidArgument, PreconditionNotMet
from xpusim.devices.backends import unlimited_context
from xpusim.devices.checks.collector import Mode
from xpusim.devices.device import Precision
from xpusim.devices.request import Request
from xpusim.kernels.dispatch import call
from xpusim.kernels.registry import REGISTRY
from xpusim.kernels.transforms import copied_view, tensors_in
from xpusim.memory import DType, Layout, MemoryDesc, Tensor
from xpusim.memory.allocation import Allocation
from xpusim.memory.origins import Site, attributed_to
from xpusim.memory.ranges import Extent
from xpusim.memory.shadow import Content
from xpusim.memory.strides import span_bytes
from xpusim.models.graph import RESHAPE, Argument, Node, Value, flatten, map_args
from xpusim.numerics.arrays import Shape
from xpusim.sim.costs import CostRequest, estimate_costs
from xpusim.sim.machine import Machine, describe
from xpusim.sim.memories import HOST_PREFIX, host_of
from xpusim.sim.pricing import operand_traffic
from xpusim.sim.trace import Alloc, Launch, TraceEvent

# The origin of what a built-in operator does, for which each use of the recording gives another.
UNATTRIBUTED = Site("", 0)
# A model has one stream, and every result is checked to be written throughout.
MAX_READ_RUNS = 2**10
_NUMBERED_NAME = re.compile(r"(tensor|buffer|scratch)\d+")
_REMEMBERED = 4096
_built_ins: "OrderedDict[Hashable, Recording]" = OrderedDict()


class Output(NamedTuple):
    """A result of an operator, `offset` bytes into the buffer with this number."""

    shape: Shape
    dtype: DType
    buffer: int
    offset: int = 0
    strides: Shape | None = None
    format: Layout | MemoryDesc | None = None


@dataclass(frozen=True, eq=False)
class Recording:
    """The events of one call of an operator on the buffers numbered in `inputs`.

    Only a built-in operator has `requests`, which can compute its values, and is `repeatable` if
    the checks found nothing. A user's kernel may depend on anything, so it is called every time.
    """

    inputs: tuple[int, ...]
    outputs: tuple[Output, ...]
    events: Sequence[TraceEvent] = ()
    machines: Sequence[Machine] = ()
    requests: Mapping[int, Request] | None = None
    repeatable: bool = False

    @cached_property
    def launches(self) -> list[Launch]:
        return [e for e in self.events if type(e) is Launch and e.task.phase == "compute"]

    @cached_property
    def cost_requests(self) -> list[CostRequest]:
        """Those of its launches, with cold caches and no L3."""
        on_host = {
            e.buffer: e.block.level for e in self.events if type(e) is Alloc and e.block.device
        }
        requests: list[CostRequest] = []
        for launch in self.launches:
            machine, levels = self.machines[launch.device], map(on_host.get, launch.buffers)
            operands = operand_traffic(machine, launch.task, levels)
            requests.append((machine, launch.task.work, operands, None))
        return requests

    @cached_property
    def seconds(self) -> float:
        return sum(cost.seconds for cost in estimate_costs(self.cost_requests))

    @cached_property
    def nbytes(self) -> int:
        """The bytes of its launches' operands."""
        return sum(each.nbytes for request in self.cost_requests for each in request[2])


class Recorder:
    """The recordings for one device. With `values`, a kernel that reads its inputs sees zeros.

    Those of built-in operators are remembered for every model.
    """

    def __init__(
        self,
        spec: DeviceSpec,
        precision: Precision = "native",
        *,
        values: bool = False,
        cpu_fallback: bool = True,
        blacklist: frozenset[str] = frozenset(),
    ) -> None:
        self.spec, self.precision = spec, precision
        self.has_run_user_code = False
        self.values, self._cpu_fallback, self._blacklist = values, cpu_fallback, blacklist
        self._users = REGISTRY.user_kernels()
        self._user_operators = {kernel.name for kernel in self._users}
        # All that a built-in operator's recording depends on, beside its arguments.
        device = describe(spec), spec.name, describe(host_of(spec), HOST_PREFIX)
        self.key: Hashable = (*device, precision, cpu_fallback, blacklist, self._users)
        self._recordings: dict[Hashable, Recording] = {}
        self._by_node: dict[Node, Recording] = {}
        self._contexts = threading.local()

    def context(
        self, *, values: bool, precision: Precision | None = None, checks: Mode = "off"
    ) -> Context:
        """A context on the device, with no limit to its memory."""
        precision = precision or self.precision
        ctx = unlimited_context(self.spec, values=values, precision=precision, checks=checks)
        ctx.cpu_fallback, ctx.blacklist = self._cpu_fallback, set(self._blacklist)
        ctx.checks.max_read_runs = MAX_READ_RUNS
        return ctx

    @property
    def evaluator(self) -> Context:
        """Where constants are computed."""
        contexts: dict[str, Context] = vars(self._contexts)
        if "evaluator" not in contexts:
            contexts["evaluator"] = unlimited_context(self.spec, values=True, precision="float32")
        return contexts["evaluator"]

    def is_built_in(self, op: str) -> bool:
        """Whether no user has registered a kernel for it."""
        return not self._users or REGISTRY.canonical(op) not in self._user_operators

    def of(self, node: Node) -> Recording:
        if (found := self._by_node.get(node)) is None:
            found = self._by_node[node] = self.recording(node.op, node.args, node.attrs)
        return found

    def recording(self, op: str, args: Sequence[Argument], attrs: Mapping[str, Any]) -> Recording:
        if op == RESHAPE:
            dtype = flatten(args)[0].dtype
            offset = attrs.get("offset", 0) * dtype.itemsize
            view = Output(attrs["shape"], dtype, 0, offset, attrs.get("strides"))
            return Recording((0,), (view,), requests={}, repeatable=True)
        # The text is in the key because 1, 1.0 and True are equal, and so are 0.0 and -0.0.
        settings = tuple(attrs.items()), repr(attrs)
        key: Any = (op, map_args(args, lambda v: (v.shape, v.dtype, v.strides)), settings)
        found = self._recordings.get(key) or _built_ins.get((self.key, key))
        if found is None:
            found = self._first_recording(op, args, attrs)
            if found.requests is None:
                self.has_run_user_code = True
            else:
                _built_ins[self.key, key] = found
                if len(_built_ins) > _REMEMBERED:
                    _built_ins.popitem(last=False)
        self._recordings[key] = found
        return found

    def _first_recording(
        self, op: str, args: Sequence[Argument], attrs: Mapping[str, Any]
    ) -> Recording:
        idle: dict[str, Context] = vars(self._contexts)
        ctx = idle.pop("recorder", None) or self.context(values=False, checks="collect")
        with attributed_to(UNATTRIBUTED):
            try:
                found = _record(ctx, op, args, attrs, self.is_built_in(op))
            except PreconditionNotMet:
                if not self.values:
                    raise
                return _record(self.context(values=True), op, args, attrs, built_in=False)
        if found.repeatable:
            idle["recorder"] = ctx
        return found


def price_together(recordings: Iterable[Recording]) -> None:
    """Cost their launches in batches, so that each one's `seconds` finds them remembered."""
    estimate_costs(
        [request for each in dict.fromkeys(recordings) for request in each.cost_requests]
    )


def forget_recordings() -> None:
    _built_ins.clear()


def call_operator(
    ctx: Context, op: str, operands: Sequence[object], attrs: Mapping[str, Any], built_in: bool
) -> list[Tensor]:
    """Call an operator so that its memory does not depend on when Python collects anything.

    A built-in operator's temporaries last until it returns. A user's end with their last
    references, or on return if those lie in a cycle.
    """
    system, log = ctx.device.system, ctx.device.log
    first, user_calls = log.next_buffer, system.user_calls
    log.holds_drops = built_in
    try:
        results = tensors_in(call(ctx, op, *operands, **attrs))
        # A graph takes the result of an operator to be row-major.
        results = [each if each.is_contiguous else _copied(ctx, op, each) for each in results]
    finally:
        log.holds_drops = False
    left = log.allocations_since(first, besides={each.buffer.allocation for each in results})
    if system.user_calls == user_calls:
        for allocation in left:
            log.release(allocation)
    else:
        system.requests = None
        release_unreferenced(ctx, [each for each in left if each.kind == "tensor"])
    return results


def _copied(ctx: Context, op: str, view: Tensor) -> Tensor:
    with ctx.scope(op):
        return copied_view(ctx, op, "its result", view)


def release_unreferenced(ctx: Context, allocations: Collection[Allocation]) -> None:
    """Free those that a user's kernel has not kept."""
    ctx.device.log.release_dropped()
    if any(each.live for each in allocations):
        gc.collect()
        ctx.device.log.release_dropped()


def _record(
    ctx: Context, op: str, args: Sequence[Argument], attrs: Mapping[str, Any], built_in: bool
) -> Recording:
    system, log, inputs = ctx.device.system, ctx.device.log, list[int]()

    def stand_in(value: Value) -> Tensor:
        nbytes = span_bytes(value.shape, value.strides, value.dtype.itemsize)
        nbytes = -(-nbytes // value.dtype.per_byte)
        allocation = ctx.memory.require(nbytes, value.name, "tensor", "gm")
        inputs.append(allocation.number)
        if nbytes:
            allocation.shadow.contents.assign(Extent(0, nbytes), Content(value.dtype))
        if ctx.device.values:
            allocation.bytes().fill(0)
        else:
            allocation.values_absent = True
        buffer = ctx.memory.pointer(allocation, value.dtype)
        return Tensor(value.shape, value.dtype, buffer, strides=value.strides)

    operands = map_args(args, stand_in)
    start, system.requests = len(log.events), {} if built_in else None
    results = call_operator(ctx, op, operands, attrs, built_in)
    if not results:
        raise InvalidArgument(f"{op} returns no tensor, so it cannot be part of a model.")
    events, requests, system.requests = log.events[start:], system.requests, None
    for event in events:
        if type(event) is Alloc and _NUMBERED_NAME.fullmatch(event.name):
            event.name = ""
    outputs = tuple(
        Output(
            t.shape, t.dtype, t.buffer.allocation.number, t.buffer.byte_offset, t.strides, t.format
        )
        for t in results
    )
    repeatable = requests is not None and not ctx.checks.findings
    for allocation in log.allocations_since(0):
        log.release(allocation)
    log.reset()
    machines = [device.machine for device in system.devices]
    return Recording(tuple(inputs), outputs, events, machines, requests, repeatable)
