"""Adding up one launch: the time each unit is busy, and the one that bounds it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from xpusim.numerics.arrays import Array
from xpusim.sim.costs.formulas import Num, clamp, hit_rate, larger, overlap_penalty
from xpusim.sim.costs.hardware import Engine, Machine
from xpusim.sim.programs import ProgramCosts
from xpusim.sim.work import OperandTraffic

# The watts that the limit leaves for work, as a resource that overlapping launches share.
POWER = "power"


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
    # At the full voltage, without those of its bytes or of the idle draw.
    engine_joules: float = 0
    # The part of `busy_seconds` that the power limit adds.
    throttled_seconds: float = 0
    # The bytes that leave the card, by the link to other cards that they take.
    sent_bytes: dict[str, int] = field(default_factory=dict)

    @property
    def seconds(self) -> float:
        return self.fixed_seconds + self.busy_seconds

    @property
    def slowdown(self) -> float:
        """The factor by which the power limit lengthens it."""
        return (
            self.seconds / (self.seconds - self.throttled_seconds) if self.throttled_seconds else 1
        )

    @property
    def bound_by(self) -> str:
        if self.fixed_seconds >= self.busy_seconds:
            return "launch"
        return max(self.unit_seconds, key=self.unit_seconds.__getitem__)

    def throttled(self, busy_seconds: float, main: str) -> "Cost":
        """At the slower clock that makes it this long. The level `main` keeps its own clock."""
        if busy_seconds <= self.busy_seconds:
            return self
        factor = busy_seconds / self.busy_seconds

        def slower(units: dict[str, float]) -> dict[str, float]:
            return {name: s if name in (main, POWER) else s * factor for name, s in units.items()}

        return replace(
            self,
            busy_seconds=busy_seconds,
            throttled_seconds=busy_seconds - self.busy_seconds,
            unit_seconds=slower(self.unit_seconds),
            shared=slower(self.shared),
            programs=self.programs and self.programs.stretched(factor),
        )


class Label(NamedTuple):
    """An entry of a plan that is text, spelt from whole numbers once the plan is chosen."""

    spell: Callable[..., str]
    sizes: tuple[Num, ...]


class CostAccumulator:
    """The charges so far for a launch that runs on `active` units of an engine.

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
        self._efficiency: Num = None
        self._stall: Num = machine.spec.launch.stall
        self._operations: Num = 0
        self._least_cycles: Num = 0
        self._peak = 0.0
        self._draw: Num = 1
        self._lane_cycles: Num = 0
        # By whether the bytes are written.
        self._port_cycles: dict[bool, Num] = {}
        self._latency: list[Num] = [0.0, 0.0]

    def compute(self, cycles: Num, operations: Num, peak: float) -> None:
        """The busiest unit's cycles; the operations of them all; and one's peak for each cycle."""
        self.busy(self._engine.name, cycles)
        self._peak = peak
        self._operations, self._least_cycles = operations, operations / (peak * self._engine.units)

    def busy(self, unit: str, cycles: Num) -> None:
        self._computing[unit] = self._machine.seconds(cycles)

    def beside(self, unit: str, cycles: Num) -> None:
        """Keep the active units' lanes at their peak rate for this long, beside the main work."""
        self.busy(unit, cycles)
        self.use_lanes(cycles * self._active)

    def use_lanes(self, cycles: Num) -> None:
        """Charge the energy of these cycles of lanes, summed over the units, but not their time."""
        self._lane_cycles = cycles

    def slow_engine(self, factor: float) -> None:
        self._computing[self._engine.name] = self._computing[self._engine.name] * factor

    def draw(self, factor: Num) -> None:
        """The energy of this kind of kernel's cycle at the peak rate, over the spec's."""
        self._draw = factor

    def delay(self, seconds: Num) -> None:
        """Fixed time that overlaps nothing."""
        self._fixed = self._fixed + seconds

    def serial(self, name: str, cycles: Num) -> None:
        """A step of the launch that overlaps no other."""
        self._serial[name] = self._machine.seconds(cycles)

    def occupy(self, level: str, nbytes: Num) -> None:
        """Keep a level's bus for as long as these bytes would, without moving any."""
        _add(self._bus_bytes, level, nbytes)

    def extra_pass(
        self, name: str, nbytes: Num, launches: Num, efficiency: Num = 1, times: Num = 1
    ) -> None:
        """Kernels before or after the main one, which write and read `nbytes` so many `times`."""
        machine = self._machine
        missed = nbytes * times * (1 - hit_rate(machine.cache_bytes, nbytes))
        moved = {machine.main: missed} | ({machine.cache: nbytes * times} if machine.cache else {})
        for level, count in moved.items():
            for written in (False, True):
                _add(self._traffic, (level, written), count)
        seconds = reduce(
            larger, (2 * count / machine.bandwidth(level) for level, count in moved.items())
        )
        self._serial[name] = seconds / efficiency
        self.delay((nbytes > 0) * launches * times * machine.spec.launch.start)

    def move(
        self,
        traffic: OperandTraffic,
        requested: Num = None,
        refetched: Num = None,
        waste: Num = None,
    ) -> None:
        """Charge for an operand.

        The engine asks for `requested` bytes, by default the operand once. Where there is a cache,
        `refetched` of the repeats miss it. `waste` is the bus time that partly used lines take.
        """
        machine, engine = self._machine, self._engine
        requested = traffic.nbytes if requested is None else requested
        compulsory, missed, private_hits = machine.cold_bytes(traffic), requested, 0
        if machine.cache:
            missed = compulsory if refetched is None else compulsory + refetched
            self._bus(machine.cache, requested, traffic.written, waste)
            self._bus(traffic.level, missed, traffic.written)
            self._footprint = self._footprint + traffic.nbytes
            if near := engine.private_cache:
                held = traffic.nbytes * machine.inter_launch_hit_rate(
                    traffic.distance, near.size * self._active
                )
                private_hits = np.minimum(held, requested - missed)
        else:
            away = requested if traffic.in_l3 is None else requested * (1 - traffic.in_l3)
            self._bus(traffic.level, away, traffic.written, waste)
        cycles = engine.port_cycles(requested, missed, private_hits)
        _add(self._compulsory, traffic.level, compulsory)
        # A CPU core has one queue of misses; other engines read and write at once.
        side = traffic.written and not engine.private_cache
        _add(self._port_cycles, side, cycles if waste is None else cycles * waste)
        latency: Num = machine.levels[traffic.level].latency
        if traffic.in_l3 is not None:
            self._bus("l3", requested * traffic.in_l3, traffic.written, waste)
            latency = np.where(traffic.in_l3, machine.levels["l3"].latency, latency)
        self._latency[traffic.written] = larger(self._latency[traffic.written], latency)

    def move_once(self, operands: Iterable[OperandTraffic]) -> None:
        for traffic in operands:
            self.move(traffic)

    def derate(self, efficiency: Num) -> None:
        """The share of the memory system's rate that this kind of kernel reaches."""
        self._efficiency = efficiency

    def overlap(self, stall: Num) -> None:
        """This kind of kernel's own value in place of `launch.stall`."""
        self._stall = stall

    def finalize(self) -> Array:
        """The launch's seconds under each plan."""
        machine, engine = self._machine, self._engine
        port = reduce(larger, self._port_cycles.values() or [0]) * self._imbalance / self._active
        self._moving = {level: n / machine.bandwidth(level) for level, n in self._bus_bytes.items()}
        self._moving[f"{engine.name}_port"] = machine.seconds(port)
        if self._efficiency is not None:
            self._moving = {unit: s / self._efficiency for unit, s in self._moving.items()}
        compute = reduce(larger, self._computing.values())
        memory = reduce(larger, self._moving.values())
        stalls = self._stall * overlap_penalty(compute, memory)
        self._busy = larger(compute, memory) + stalls + sum(self._serial.values())
        self._apply_power_limit(compute)
        # The first read and the last write each wait out one access with nothing to hide it.
        seconds = np.asarray(self._fixed + sum(self._latency) + self._limited)
        self._shape = seconds.shape
        return seconds

    def _apply_power_limit(self, compute: Num) -> None:
        machine, engine, power = self._machine, self._engine, self._machine.power
        held = self._busy * self._active * (power.active / engine.units)
        held = held + self._lane_cycles * power.vector_cycle
        self._engine_joules = held + machine.engine_joules(engine, self._least_cycles * self._draw)
        self._joules = self._engine_joules
        for (level, _), nbytes in self._traffic.items():
            self._joules = self._joules + nbytes * power.byte_joules(level == machine.main)
        self._limited = self._busy
        if power.is_over_limit(self._joules, self._busy):
            clocked = (s for unit, s in self._moving.items() if unit != machine.main)
            on_chip, memory = reduce(larger, clocked, compute), self._moving.get(machine.main, 0)
            self._limited = power.limited_seconds(self._joules, self._busy, on_chip, memory)

    def costs(self, launches: Sequence[int], plans: Sequence[int]) -> list[Cost]:
        """Once finalized, the cost of each of these launches of the batch under its own plan."""
        units = self._computing | self._moving | self._serial
        totals = self._fixed, self._busy, self._active, self._least_cycles, self._operations
        powered = self._limited, self._engine_joules, self._joules
        columns = [*totals, self._footprint, *powered, *units.values(), *self._compulsory.values()]
        columns += self._traffic.values()
        for value in self.plan.values():
            if not isinstance(value, str):
                columns += value.sizes if isinstance(value, Label) else [value]
        if self._shape:
            table = np.empty((len(columns), *self._shape))
            for index, column in enumerate(columns):
                table[index] = column
            rows = table.reshape(len(columns), -1, self._shape[-1])[:, launches, plans].T.tolist()
        else:
            rows = [map(float, columns)]
        return [self._cost(units, iter(row)) for row in rows]

    def _cost(self, unit_names: Iterable[str], row: Iterator[float]) -> Cost:
        machine, engine = self._machine, self._engine
        fixed, busy, active, least_cycles, operations, footprint = islice(row, 6)
        limited, engine_joules, joules = islice(row, 3)
        units = dict(zip(unit_names, row, strict=False))
        shared = {level: units[level] for level in self._bus_bytes}
        held = max([seconds for name, seconds in units.items() if name not in shared])
        shared[engine.name] = held * active / engine.units
        shared[POWER] = machine.power.least_seconds(joules)
        limits = [next(row) / machine.levels[level].bandwidth for level in self._compulsory]
        moved: tuple[dict[str, int], dict[str, int]] = {}, {}
        for level, written in self._traffic:
            moved[written][level] = round(next(row))
        plan = dict(self.plan)
        for key, value in plan.items():
            if isinstance(value, Label):
                plan[key] = value.spell(*map(round, islice(row, len(value.sizes))))
            elif not isinstance(value, str):
                plan[key] = round(next(row))
        cache = machine.cache
        return Cost(
            fixed_seconds=fixed + sum(self._latency),
            busy_seconds=busy,
            roofline_seconds=max([machine.seconds(least_cycles), *limits]),
            unit_seconds=units,
            shared=shared,
            read_bytes=moved[False],
            written_bytes=moved[True],
            cached_bytes={cache: min(round(footprint), machine.cache_bytes)} if cache else {},
            operations={engine.name: round(operations)},
            engine=engine.name,
            peak_rate=self._peak * engine.units * machine.spec.clock,
            plan=plan,
            engine_joules=engine_joules,
        ).throttled(limited, machine.main)

    def _bus(self, level: str, nbytes: Num, written: bool, waste: Num = None) -> None:
        _add(self._traffic, (level, written), nbytes)
        _add(self._bus_bytes, level, nbytes if waste is None else nbytes * waste)


def _add(totals: dict[Any, Num], key: object, amount: Num) -> None:
    totals[key] = totals[key] + amount if key in totals else amount
