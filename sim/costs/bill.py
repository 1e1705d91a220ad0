"""Adding up one launch: the time each unit is busy, and the one that bounds it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import reduce

import numpy as np

from xpusim.sim.costs.formulas import Num, clamp, kept, larger, overlap_penalty
from xpusim.sim.machine import Engine, Machine
from xpusim.sim.programs import ProgramCosts
from xpusim.sim.work import OperandTraffic


@dataclass(frozen=True, slots=True)
class Cost:
    """What a launch costs when it has the device to itself.

    `shared` holds, for each resource that other launches can contend for, the seconds of its full
    capacity that this one takes. `roofline_seconds` is the datasheet's limit for the same work.
    """

    fixed_seconds: float
    busy_seconds: float
    roofline_seconds: float
    unit_seconds: dict[str, float] = field(default_factory=dict)
    shared: dict[str, float] = field(default_factory=dict)
    read_bytes: dict[str, int] = field(default_factory=dict)
    written_bytes: dict[str, int] = field(default_factory=dict)
    cached_bytes: dict[str, int] = field(default_factory=dict)
    operations: dict[str, int] = field(default_factory=dict)
    plan: dict[str, int | str] = field(default_factory=dict)
    programs: ProgramCosts | None = None
    engine: str = "copy_engine"
    # The operations a second that the datasheet gives the engine, for this type.
    peak_rate: float = 0

    @property
    def seconds(self) -> float:
        return self.fixed_seconds + self.busy_seconds

    @property
    def bound_by(self) -> str:
        if self.fixed_seconds >= self.busy_seconds:
            return "launch"
        return max(self.unit_seconds, key=self.unit_seconds.__getitem__)


class Bill:
    """Collects a cost model's charges for a launch that runs on `active` units of an engine.

    `imbalance` is the busiest unit's share of the work over the mean.
    """

    def __init__(self, machine: Machine, engine: Engine, active: Num, imbalance: Num = 1) -> None:
        self.plan: dict[str, Num] = {}
        # Of a pass over memory, the elements that the busiest unit takes.
        self.busiest_elements: Num = 0
        self._machine = machine
        self._engine = engine
        self._active = clamp(active, 1, engine.units)
        self._imbalance = imbalance
        self._fixed: Num = machine.spec.launch.start
        self._serial: dict[str, Num] = {}
        self._computing: dict[str, Num] = {}
        self._bus_bytes: dict[str, Num] = {}
        self._traffic: dict[tuple[str, bool], Num] = {}
        self._compulsory: dict[str, Num] = {}
        self._footprint: Num = 0
        self._efficiency: Num = 1
        self._operations: Num = 0
        self._least_cycles: Num = 0
        self._peak = 0.0
        # Indexed by direction: read, then written.
        self._port_cycles: list[Num] = [0, 0]
        self._latency: list[Num] = [0.0, 0.0]

    def compute(self, cycles: Num, operations: Num, peak: float) -> None:
        """The busiest unit's cycles; the operations of them all; and one's peak for each cycle."""
        self.busy(self._engine.name, cycles)
        self._peak = peak
        self._operations, self._least_cycles = operations, operations / (peak * self._engine.units)

    def busy(self, unit: str, cycles: Num) -> None:
        self._computing[unit] = self._machine.seconds(cycles)

    def delay(self, seconds: Num) -> None:
        """Fixed time that overlaps nothing."""
        self._fixed = self._fixed + seconds

    def serial(self, name: str, cycles: Num) -> None:
        """A step of the launch that overlaps no other."""
        self._serial[name] = self._machine.seconds(cycles)

    def occupy(self, level: str, nbytes: Num) -> None:
        """Keep a level's bus for as long as these bytes would, without moving any."""
        self._bus_bytes[level] = self._bus_bytes.get(level, 0) + nbytes

    def extra_pass(
        self, name: str, nbytes: Num, launches: int, efficiency: float = 1, times: Num = 1
    ) -> None:
        """Kernels before or after the main one, which write and read `nbytes` so many `times`."""
        machine = self._machine
        missed = nbytes * times * (1 - kept(machine.cache_bytes, nbytes))
        moved = {machine.main: missed} | ({machine.cache: nbytes * times} if machine.cache else {})
        for level, count in moved.items():
            for written in (False, True):
                self._count(level, count, written)
        seconds = reduce(
            larger, (2 * count / machine.bandwidth(level) for level, count in moved.items())
        )
        self._serial[name] = seconds / efficiency
        self.delay((nbytes > 0) * launches * times * machine.spec.launch.start)

    def move(
        self, flow: OperandTraffic, requested: Num = None, refetched: Num = 0, waste: Num = 1
    ) -> None:
        """Charge for an operand.

        The engine asks for `requested` bytes, by default the operand once. Where there is a cache,
        `refetched` of the repeats miss it. `waste` is the bus time that partly used lines take.
        """
        machine, engine = self._machine, self._engine
        requested = flow.nbytes if requested is None else requested
        compulsory, missed, private_hits = machine.cold_bytes(flow), requested, 0
        if machine.cache:
            missed = compulsory + refetched
            self._bus(machine.cache, requested, flow.written, waste)
            self._bus(flow.level, missed, flow.written, 1)
            self._footprint = self._footprint + flow.nbytes
            if near := engine.private_cache:
                held = flow.nbytes * machine.retained(flow.distance, near.size * self._active)
                private_hits = np.minimum(held, requested - missed)
        else:
            away = requested if flow.in_l3 is None else requested * (1 - flow.in_l3)
            self._bus(flow.level, away, flow.written, waste)
        cycles = engine.port_cycles(requested, missed, private_hits) * waste
        self._compulsory[flow.level] = self._compulsory.get(flow.level, 0) + compulsory
        # A CPU core has one queue of misses; other engines read and write at once.
        side = flow.written and not engine.private_cache
        self._port_cycles[side] = self._port_cycles[side] + cycles
        latency: Num = machine.levels[flow.level].latency
        if flow.in_l3 is not None:
            self._bus("l3", requested * flow.in_l3, flow.written, waste)
            latency = np.where(flow.in_l3, machine.levels["l3"].latency, latency)
        self._latency[flow.written] = larger(self._latency[flow.written], latency)

    def move_once(self, flows: Iterable[OperandTraffic]) -> None:
        for flow in flows:
            self.move(flow)

    def derate(self, efficiency: Num) -> None:
        """The share of the memory system's rate that this kind of kernel reaches."""
        self._efficiency = efficiency

    def close(self) -> Num:
        """The launch's seconds under each plan."""
        machine, engine = self._machine, self._engine
        port = larger(*self._port_cycles) * self._imbalance / self._active
        self._moving = {level: n / machine.bandwidth(level) for level, n in self._bus_bytes.items()}
        self._moving[f"{engine.name}_port"] = machine.seconds(port)
        self._moving = {unit: s / self._efficiency for unit, s in self._moving.items()}
        compute = reduce(larger, self._computing.values(), 0)
        memory = reduce(larger, self._moving.values())
        stalls = machine.spec.launch.stall * overlap_penalty(compute, memory)
        self._busy = larger(compute, memory) + stalls + sum(self._serial.values())
        # The first read and the last write each wait out one access with nothing to hide it.
        return self._fixed + sum(self._latency) + self._busy

    def cost(self, choice: int, row: int = 0) -> Cost:
        """One plan for one launch of a closed bill."""
        machine, engine = self._machine, self._engine

        def of(value: Num) -> float:
            if type(value) is not np.ndarray or not value.ndim:
                return float(value)
            if value.ndim == 1:
                return float(value.item(choice))
            return float(value.item(row, choice if value.shape[1] > 1 else 0))

        units = {name: of(s) for name, s in (self._computing | self._moving | self._serial).items()}
        shared = {level: units[level] for level in self._bus_bytes}
        held = max(seconds for name, seconds in units.items() if name not in shared)
        shared[engine.name] = held * of(self._active) / engine.units
        limits = (of(n) / machine.levels[level].bandwidth for level, n in self._compulsory.items())
        traffic = {key: round(of(nbytes)) for key, nbytes in self._traffic.items()}
        cached = min(round(of(self._footprint)), machine.cache_bytes)
        return Cost(
            fixed_seconds=of(self._fixed) + sum(self._latency),
            busy_seconds=of(self._busy),
            roofline_seconds=max([machine.seconds(of(self._least_cycles)), *limits]),
            unit_seconds=units,
            shared=shared,
            read_bytes={level: n for (level, written), n in traffic.items() if not written},
            written_bytes={level: n for (level, written), n in traffic.items() if written},
            cached_bytes={machine.cache: cached} if machine.cache else {},
            operations={engine.name: round(of(self._operations))},
            engine=engine.name,
            peak_rate=self._peak * engine.units * machine.spec.clock,
            plan={
                key: value
                if isinstance(value, str)
                else value(of)
                if callable(value)
                else round(of(value))
                for key, value in self.plan.items()
            },
        )

    def _bus(self, level: str, nbytes: Num, written: bool, waste: Num) -> None:
        self._count(level, nbytes, written)
        self.occupy(level, nbytes * waste)

    def _count(self, level: str, nbytes: Num, written: bool) -> None:
        self._traffic[level, written] = self._traffic.get((level, written), 0) + nbytes
