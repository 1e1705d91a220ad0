"""What each step of a program asks of the SM, cluster or core that runs it."""

from dataclasses import dataclass, field
from enum import Enum, auto
from math import prod

from xpusim.configs import CPUSpec, GPUSpec, XPUSpec
from xpusim.memory.dtypes import float32
from xpusim.memory.space import round_up
from xpusim.sim.costs import gemm_tiled
from xpusim.sim.costs.formulas import SUM_BYTES, reload_factor
from xpusim.sim.costs.tiles import WARP, occupancy
from xpusim.sim.machine import Machine
from xpusim.sim.programs import Action, Arithmetic, Barrier, OffChip, OnChip, Product, Programs, Way

# Assumed, for every device: a barrier, and the latency of the unit's own cache.
_BARRIER_CYCLES = 30
_NEAR_CYCLES = 30
# A GPU's L2 does the atomics on one address itself, one in each cycle.
_ATOMIC_CYCLES = 1
# A thread's registers: pointers and counters, then its share of the largest tile.
_BASE_REGISTERS, _MAX_REGISTERS = 32, 255
_MATRIX_STEP = 16
_WAVEFRONT_BYTES = 128
# Each of an SM's partitions has its part of the lanes, and a warp runs on only one.
_PARTITIONS = 4


class Awaited(Enum):
    """When a program waits for an access. `AHEAD` is `ON_USE`, issued before the work in hand."""

    NEVER = auto()
    AT_ONCE = auto()
    ON_USE = auto()
    AHEAD = auto()
    ON_REQUEST = auto()


@dataclass(frozen=True, slots=True)
class Demand:
    """`lanes` is the seconds of each of the unit's own pipes, which work side by side.

    One program cannot do that in less than `alone`. `path` is the seconds of the way to memory,
    whose narrowest part is `bottleneck`; the data is there `latency` later. `least` is the step's
    arithmetic at the whole device's peak.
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


def resident_programs(machine: Machine, work: Programs, staging_bytes: int) -> int:
    spec = machine.spec
    if not isinstance(spec, GPUSpec):
        return 1
    tiles = (
        step.action.elements
        if isinstance(step.action, Arithmetic)
        else step.action.m * step.action.n
        for step in work.steps
        if isinstance(step.action, Arithmetic | Product)
    )
    registers = min(_MAX_REGISTERS, _BASE_REGISTERS + max(tiles, default=0) // work.threads)
    shared_bytes = work.on_chip_bytes + staging_bytes
    return max(1, occupancy(spec.sm, work.threads, registers, shared_bytes))


class Rates:
    """For one of `active` units, with one part in `sharers` of each bus for about `seconds`."""

    def __init__(
        self, machine: Machine, threads: int, active: int, sharers: float, seconds: float
    ) -> None:
        self._machine = machine
        self._threads = threads
        self._active = active
        self._sharers = sharers
        self._seconds = seconds

    def on_chip(self, action: Action) -> Demand:
        machine, engine = self._machine, self._machine.vector
        if isinstance(action, Arithmetic):
            rate = engine.lane_rate(action.dtype)
            cycles = action.operations / rate
            # A GPU's thread issues one instruction a cycle; elsewhere a program has every lane.
            alone = action.operations / self._threads if isinstance(machine.spec, GPUSpec) else 0
            return Demand(
                {engine.name: machine.seconds(cycles)},
                machine.seconds(alone),
                engine=engine.name,
                operations=action.operations,
                least=machine.seconds(cycles / engine.units),
            )
        if isinstance(action, Product):
            return self._product(action)
        if isinstance(action, OnChip):
            cycles = action.wavefronts
            if not isinstance(machine.spec, GPUSpec):  # each lane moves a word a cycle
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
        machine, engine, spread = self._machine, self._machine.vector, action.spread
        spec = machine.spec
        moved = {machine.cache: requested, level: missed} if machine.cache else {level: requested}
        port = engine.port_cycles(requested, missed)
        if isinstance(spec, XPUSpec):  # one transfer is set up while the one before it streams
            port = max(port, spread.runs * spec.cluster.dma_cycles)
        seconds = {name: n * self._sharers / machine.bandwidth(name) for name, n in moved.items()}
        seconds[f"{engine.name}_port"] = machine.seconds(port)
        if isinstance(spec, GPUSpec) and machine.cache and action.way is Way.STORE:
            # To renew a sector's check bits, L2 first reads the part that is not written.
            seconds[machine.cache] *= 2 - min(1, spread.nbytes / requested)
        if contention:
            seconds["atomics"] = contention * self._sharers * self._turn(action, level)
        bottleneck = max(seconds, key=seconds.__getitem__)
        latency = machine.seconds(_NEAR_CYCLES)
        if requested:
            distinct = min(requested, spread.distinct * spec.gm.line)
            far = min(1, missed / distinct) if machine.cache else 1
            latency = far * machine.levels[level].latency
            latency += (1 - far) * machine.levels[machine.cache or level].latency
        lanes = {}
        if isinstance(spec, GPUSpec) and not (action.way.is_copy or ahead):
            passes = max(spread.requests, spread.sectors * spec.gm.line / _WAVEFRONT_BYTES)
            lanes["load_store_unit"] = machine.seconds(passes)
        awaited = Awaited.AHEAD if ahead else self._awaited(action.way)
        return Demand(lanes, 0, seconds[bottleneck], bottleneck, latency, moved, awaited=awaited)

    def _awaited(self, way: Way) -> Awaited:
        if way.is_copy:
            return Awaited.ON_REQUEST
        if isinstance(self._machine.spec, XPUSpec):
            return Awaited.AT_ONCE
        return Awaited.ON_USE if way is Way.LOAD else Awaited.NEVER

    def _turn(self, atomic: OffChip, level: str) -> float:
        """How long it keeps other programs from its addresses."""
        machine, spread = self._machine, atomic.spread
        if isinstance(machine.spec, GPUSpec):
            return float(machine.seconds(_ATOMIC_CYCLES * spread.sectors / spread.distinct))
        # Elsewhere the line travels to the unit that updates it.
        return machine.levels[machine.cache or level].latency if self._active > 1 else 0

    def _product(self, dot: Product) -> Demand:
        """At the rate that the library's own main loop reaches on a tile of this shape."""
        machine, spec = self._machine, self._machine.spec
        engine, matrix = machine.vector, machine.matrix
        padded = [round_up(size, _MATRIX_STEP) for size in (dot.m, dot.n, dot.k)]
        macs, used, spills = dot.m * dot.n * dot.k, 1.0, {}
        if isinstance(spec, GPUSpec):
            peak = gemm_tiled.tensor_rate(machine, dot.dtype, dot.tf32, aligned=True)
            if peak and matrix:
                engine, loop, (m, n, k) = matrix, spec.tensor_gemm, padded
            else:
                peak, loop = gemm_tiled.fma_rate(machine, dot.dtype), spec.fma_gemm
                m, n, k = dot.m, dot.n, dot.k
            # A tile past the library's largest does no better than that one.
            largest = (128, 256 if engine is matrix else 128)
            cycles = max(
                gemm_tiled.loop_cycles(spec, engine is matrix, dot.dtype, peak, loop, *tile, k, k)
                * (m * n / prod(tile))
                for tile in ((m, n), largest)
            )
            # Sums that do not fit the registers go out through the port and back at each step.
            room = min(_MAX_REGISTERS, spec.sm.registers // self._threads) - _BASE_REGISTERS
            if (spilt := (dot.m * dot.n - room * self._threads) * SUM_BYTES) > 0:
                steps = padded[2] // _MATRIX_STEP
                port = 2 * spilt * steps / machine.vector.bytes_per_cycle
                spills["register_spills"] = machine.seconds(port)
            used = min(1, self._threads / WARP / _PARTITIONS)
            cycles *= gemm_tiled.throttling(machine, engine, self._active, self._seconds)
        else:
            assert isinstance(spec, XPUSpec | CPUSpec)
            peak, done, share = engine.lane_rate(dot.dtype), macs, 1.0
            if matrix and matrix.supports(dot.dtype):
                engine, peak = matrix, matrix.macs_per_cycle[dot.dtype.name]
                done, share = padded[0] * padded[1] * padded[2], min(1, matrix.units / self._active)
            reloads = reload_factor(spec.gemm, dot.m, dot.n)
            cycles = done * reloads / (peak * share * spec.gemm.efficiency)
        return Demand(
            {engine.name: machine.seconds(float(cycles)), **spills},
            machine.seconds(float(cycles) / used),
            engine=engine.name,
            operations=2 * macs,
            least=machine.seconds(macs / peak / engine.units),
        )
