"""Placing a trace's buffers again, on other devices, with the policies that a run would use."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from xpusim.configs import DeviceSpec, load_spec
from xpusim.configs.units import format_size
from xpusim.memory.allocators import Arena, BestFit, Grant, PlanKey, PlannedL3, l3_arena, lent_arena
from xpusim.memory.errors import InvalidArgument, ResourceExhausted
from xpusim.sim.l3_planning import L3Demand
from xpusim.sim.memories import Memories, block_of, host_of
from xpusim.sim.rerouting import rerouted
from xpusim.sim.trace import (
    Alloc,
    DeviceInfo,
    Free,
    HostWait,
    Launch,
    LayerStart,
    ModelStart,
    NewContext,
    Trace,
    TraceEvent,
    Wait,
    Workspace,
)


def on_device(
    trace: Trace, spec: DeviceSpec | None, overrides: Mapping[str, object] | None = None
) -> Trace:
    """The trace with this spec, or else these overrides, for each card of its first one's kind.

    Its buffers keep their old places.
    """
    kind = trace.spec.kind
    if spec and spec.kind != kind:
        raise InvalidArgument(
            f"The trace was recorded on {trace.spec.name}, so it cannot be costed on "
            f"{spec.name}: a {spec.kind.upper()} runs other kernels. Run the program there."
        )
    devices: list[DeviceInfo] = []
    for own, is_host in trace.devices:
        if is_host:
            own = host_of(devices[0].spec)
        elif own.kind == kind:
            own = spec or load_spec(own, overrides)
        devices.append(DeviceInfo(under_pytorch(own) if trace.framework else own, is_host))
    return rerouted(replace(trace, devices=tuple(devices)), devices[0].spec)


def under_pytorch(spec: DeviceSpec) -> DeviceSpec:
    """The spec with PyTorch as its software stack, unless it names another."""
    if "host.stack" in spec.origins:
        return spec
    return spec.model_copy(update={"host": spec.host.model_copy(update={"stack": "pytorch"})})


def place(trace: Trace, offsets: Mapping[PlanKey, int] | None = None) -> Trace:
    """The trace with each buffer where its device would put it. Raises ResourceExhausted.

    A model's L3 is planned afresh, unless its `offsets` are given.
    """
    if trace.framework:
        return _keeping_places(trace)
    placer = _Placer(trace, offsets)
    resident = [each for each in placer.run(trace.resident) if isinstance(each, NewContext | Alloc)]
    events = list(placer.run(trace.events))
    usage = {key: each for memories in placer.memories for key, each in memories.usage().items()}
    return replace(trace, resident=resident, events=events, usage=usage)


def _keeping_places(trace: Trace) -> Trace:
    """A caching allocator's choices do not depend on the card, until the card is full."""
    usage, spec = trace.usage[0, "gm"], trace.spec
    if (needed := trace.needed_bytes) > spec.gm.size:
        raise ResourceExhausted(
            f"The trace reserves {format_size(needed)}, and {spec.name} has "
            f"{format_size(spec.gm.size)}. Run the script there to see whether it fits."
        )
    usage = usage._replace(capacity_bytes=spec.gm.size)
    return replace(trace, usage=Memories(0, spec, False).usage() | {(0, "gm"): usage})


class _Placer:
    def __init__(self, trace: Trace, offsets: Mapping[PlanKey, int] | None) -> None:
        self._trace, self._offsets = trace, offsets
        self.memories = [Memories(number, *each) for number, each in enumerate(trace.devices)]
        self._allocators: dict[int, BestFit] = {}
        self._planned: PlannedL3 | None = None
        self._live: dict[int, tuple[Alloc, BestFit, Grant]] = {}
        # Each stream's last launch or wait, and those that the host has waited for.
        self._last: dict[str, int] = {}
        self._awaited: set[int] = set()

    def run(self, events: Sequence[TraceEvent]) -> Iterator[TraceEvent]:
        for event in events:
            if type(event) is Alloc:
                event = self._allocate(event)
            elif type(event) is Free:
                yield from self._free(event)
            elif type(event) is Launch or type(event) is Wait:
                self._last[event.stream] = event.number
            elif type(event) is LayerStart and self._planned:
                self._planned.next_step()
            elif type(event) is HostWait:
                if event.by_allocator:
                    continue
                event = self._host_wait(event)
            elif type(event) is NewContext:
                self._open(event)
            elif type(event) is Workspace:
                self._lend(event)
            elif type(event) is ModelStart:
                self._plan(event)
            yield event

    def _open(self, event: NewContext) -> None:
        memories = self.memories[event.device]
        arena: Arena | None = None
        if event.shares is not None:
            arena = self._allocators[event.shares].l3
        elif memories.l3:
            arena = l3_arena(memories.l3, event.l3_bytes) or l3_arena(memories.l3, 0)
        self._allocators[event.context] = memories.allocator(arena)

    def _lend(self, event: Workspace) -> None:
        arena = None if event.shares is None else self._allocators[event.shares].l3
        if event.buffer is not None:
            arena = lent_arena(self._live[event.buffer][2], event.offset, event.nbytes)
        self._allocators[event.context].use(event.level, arena)

    def _plan(self, event: ModelStart) -> None:
        usual, offsets = self._allocators[event.context], self._offsets
        if offsets is None and usual.l3:
            demand = L3Demand(self._trace)
            offsets = demand.by_request(demand.plan(usual.l3.space.capacity, event.strategy))
        self._allocators[event.context] = self._planned = PlannedL3(
            usual.gm, usual.l3, offsets or {}
        )

    def _allocate(self, old: Alloc) -> Alloc:
        allocator = self._allocators[old.context]
        grant = allocator.allocate(old.nbytes, old.name, old.kind, old.wanted)
        if grant is None:
            space = allocator.l3.space if old.wanted == "l3" and allocator.l3 else allocator.gm
            name = self._trace.devices[old.block.device].spec.name
            raise ResourceExhausted(
                f"The trace does not fit on {name}. {space.explain_shortage(old.nbytes, old.name)}"
            )
        block = block_of(old.block.device, grant, old.nbytes)
        new = Alloc(
            old.buffer, old.context, old.name, old.nbytes, old.kind, old.wanted, old.origin, block
        )
        self._live[old.buffer] = new, allocator, grant
        return new

    def _free(self, event: Free) -> Iterable[HostWait]:
        alloc, allocator, grant = self._live.pop(event.buffer)
        if allocator.free(grant, alloc.nbytes, alloc.kind) and event.stream in self._last:
            after = (self._last[event.stream],)
            return [self._host_wait(HostWait(alloc.block.device, after, by_allocator=True))]
        return ()

    def _host_wait(self, event: HostWait) -> HostWait:
        """A wait that an allocator has added may make a later one redundant."""
        redundant = self._awaited.issuperset(event.after)
        self._awaited.update(event.after)
        return replace(event, redundant=redundant or (event.redundant and not event.by_allocator))
