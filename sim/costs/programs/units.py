"""What each step of a program asks of the SM, cluster or core that runs it."""

from dataclasses import dataclass, field
from enum import Enum, auto

from xpusim.memory.dtypes import float32
from xpusim.sim.costs.hardware import Machine
from xpusim.sim.costs.programs.caches import near_bytes
from xpusim.sim.programs import (
    AccessKind,
    Action,
    Arithmetic,
    Barrier,
    OffChip,
    OnChip,
    Product,
    Programs,
    Spill,
)

# Assumed, for every device: a barrier, and the latency of the unit's own cache.
_BARRIER_CYCLES = 30
_NEAR_CYCLES = 30
# A GPU's L2 does the atomics on one address itself, one in each cycle.
_ATOMIC_CYCLES = 1
# Assumed. A thread that spills has few registers free to load into.
_SPILL_BYTES_IN_FLIGHT = 128


class Awaited(Enum):
    """When a program waits for an access. `AHEAD` is `ON_USE`, issued before the work in hand."""

    NEVER = auto()
    AT_ONCE = auto()
    ON_USE = auto()
    AHEAD = auto()
    ON_REQUEST = auto()


@dataclass(frozen=True, slots=True)
class Demand:
    """What one step asks of its unit.

    `lanes` is the seconds of each of the unit's own pipes, which work side by side. One program
    cannot do that in less than `alone`. `path` is the seconds of the way to memory, whose narrowest
    part is `bottleneck`; the data is there `latency` later. `least` is the step's arithmetic at the
    whole device's peak.
    """

    lanes: dict[str, float] = field(default_factory=dict)
    alone: float = 0
    path: float = 0
    bottleneck: str = ""
    latency: float = 0
    moved: dict[str, float] = field(default_factory=dict)
    engine: str = ""
    operations: float = 0
    least: float = 0
    awaited: Awaited = Awaited.NEVER

    def weight(self, resident: int) -> float:
        """Roughly its part in the launch's time: other programs hide what it only waits for."""
        waiting = self.latency * (self.awaited not in (Awaited.NEVER, Awaited.AHEAD))
        return max([self.path, *self.lanes.values(), self.alone / resident]) + waiting / resident


class Rates:
    """The rates of a unit that holds `resident` programs.

    While the units are `in_step`, it has 1 / `sharers` of each bus.
    """

    def __init__(
        self,
        machine: Machine,
        work: Programs,
        resident: int,
        sharers: float,
        in_step: bool,
    ) -> None:
        self._in_step = in_step
        self._machine = machine
        self._work, self._resident = work, resident
        self._threads = work.threads
        self._active = min(len(work.trace_of), machine.vector.units)
        self._sharers = sharers

    def on_chip(self, action: Action) -> Demand:
        machine, engine = self._machine, self._machine.vector
        if isinstance(action, Arithmetic):
            rate = engine.lane_rate(action.dtype)
            cycles = action.operations / rate
            # A GPU's thread issues one instruction a cycle; elsewhere a program has every lane.
            alone = action.operations / self._threads if machine.threads else 0
            return Demand(
                {engine.name: machine.seconds(cycles)},
                machine.seconds(alone),
                engine=engine.name,
                operations=action.operations,
                least=machine.seconds(cycles / engine.units),
            )
        if isinstance(action, Product):
            return self._product(action)
        if isinstance(action, Spill):
            return self._spill(action)
        if isinstance(action, OnChip):
            cycles = action.wavefronts
            if not machine.access.wavefront_bytes:  # each lane moves a word a cycle
                cycles = action.nbytes / float32.itemsize / engine.lane_rate(float32)
            return Demand({"on_chip_memory": machine.seconds(cycles)})
        return Demand(alone=machine.seconds(_BARRIER_CYCLES * isinstance(action, Barrier)))

    def off_chip(
        self,
        action: OffChip,
        level: str,
        requested: float,
        missed: float,
        *,
        contention: float,
        ahead: bool,
    ) -> Demand:
        """`requested` bytes leave the unit, and `missed` of them pass any shared cache.

        `contention` is the share of an atomic's executions that queue for the same addresses.
        """
        machine, engine, coalescing = self._machine, self._machine.vector, action.coalescing
        spec, path = machine.spec, machine.access
        moved = {machine.cache: requested, level: missed} if machine.cache else {level: requested}
        port = engine.port_cycles(requested, missed)
        if path.dma_cycles:  # one transfer is set up while the one before it streams
            port = max(port, coalescing.runs * path.dma_cycles)
        sharers = self._sharers if self._in_step else 1
        seconds = {name: n * sharers / machine.bandwidth(name) for name, n in moved.items()}
        seconds[f"{engine.name}_port"] = machine.seconds(port)
        if path.writes_through and machine.cache and action.kind is AccessKind.STORE:
            # To renew a sector's check bits, L2 first reads the part that is not written.
            seconds[machine.cache] *= 2 - min(1, coalescing.nbytes / requested)
        if contention:
            seconds["atomics"] = contention * self._sharers * self._turn(action, level)
        bottleneck = max(seconds, key=seconds.__getitem__)
        latency = machine.seconds(_NEAR_CYCLES)
        if requested:
            distinct = min(requested, coalescing.distinct * spec.gm.line)
            far = min(1, missed / distinct) if machine.cache else 1
            latency = far * machine.levels[level].latency
            latency += (1 - far) * machine.levels[machine.cache or level].latency
        latency /= max(1, action.ahead)  # the rounds in between pass meanwhile
        lanes = {}
        if path.wavefront_bytes and not (action.kind.is_copy or ahead):
            passes = max(
                coalescing.requests, coalescing.sectors * spec.gm.line / path.wavefront_bytes
            )
            lanes["load_store_unit"] = machine.seconds(passes)
        awaited = Awaited.AHEAD if ahead else self._awaited(action.kind)
        return Demand(lanes, 0, seconds[bottleneck], bottleneck, latency, moved, awaited=awaited)

    def _awaited(self, kind: AccessKind) -> Awaited:
        if kind.is_copy:
            return Awaited.ON_REQUEST
        if self._machine.access.dma_cycles is not None:
            return Awaited.AT_ONCE
        return Awaited.ON_USE if kind is AccessKind.LOAD else Awaited.NEVER

    def _turn(self, atomic: OffChip, level: str) -> float:
        """How long it keeps other programs from its addresses."""
        machine, coalescing = self._machine, atomic.coalescing
        if machine.access.writes_through:
            return float(machine.seconds(_ATOMIC_CYCLES * coalescing.sectors / coalescing.distinct))
        # Elsewhere the line travels to the unit that updates it.
        return machine.levels[machine.cache or level].latency if self._active > 1 else 0

    def _spill(self, spill: Spill) -> Demand:
        """Stacks stay in the unit's own cache, and then in the shared one, as far as they fit."""
        machine, work = self._machine, self._work
        assert work.resources is not None
        stacks = max(1, work.resources.stack_bytes) * work.threads
        far = max(0.0, 1 - near_bytes(machine, work, self._resident) / stacks)
        lost = max(0.0, 1 - machine.cache_bytes / (stacks * self._resident * self._active))
        leaving, missed = spill.nbytes * far, spill.nbytes * min(far, lost)
        moved = {machine.cache or machine.main: leaving, machine.main: missed}
        buses = [n * self._sharers / machine.bandwidth(name) for name, n in moved.items()]
        port = machine.vector.port_cycles(leaving, missed)
        own = max(spill.nbytes / machine.access.wavefront_bytes, port)
        latency = machine.seconds(_NEAR_CYCLES) + far * machine.levels[next(iter(moved))].latency
        return Demand(
            {"register_spills": max(machine.seconds(own), *buses)},
            alone=latency * spill.nbytes / work.threads / _SPILL_BYTES_IN_FLIGHT,
        )

    def _product(self, dot: Product) -> Demand:
        machine, macs = self._machine, dot.m * dot.n * dot.k
        cost = machine.dot_cycles(dot, self._threads, self._active)
        lanes = {cost.engine.name: machine.seconds(cost.cycles)}
        if cost.spill_cycles and not self._work.resources:
            lanes["register_spills"] = machine.seconds(cost.spill_cycles)
        return Demand(
            lanes,
            machine.seconds(cost.cycles / cost.uses),
            engine=cost.engine.name,
            operations=2 * macs,
            least=machine.seconds(macs / cost.peak / cost.engine.units),
        )
