"""Adding up one launch: the time each unit is busy, and the one that bounds it."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from xpusim.sim.machine import Engine, Machine
from xpusim.sim.work import Flow


def ceil_div(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)


@dataclass(slots=True)
class Cost:
    """What a launch costs when it has the device to itself.

    Its units work side by side, so it lasts its fixed time plus that of the busiest one.
    `shared` holds, for each resource that other launches can contend for, the seconds of its
    full capacity that this one takes.
    """

    fixed_seconds: float
    unit_seconds: dict[str, float] = field(default_factory=dict)
    shared: dict[str, float] = field(default_factory=dict)
    read_bytes: dict[str, int] = field(default_factory=dict)
    written_bytes: dict[str, int] = field(default_factory=dict)
    cached_bytes: dict[str, int] = field(default_factory=dict)
    operations: dict[str, int] = field(default_factory=dict)
    plan: dict[str, int | str] = field(default_factory=dict)

    @property
    def busy_seconds(self) -> float:
        return max(self.unit_seconds.values(), default=0.0)

    @property
    def seconds(self) -> float:
        return self.fixed_seconds + self.busy_seconds

    @property
    def bound_by(self) -> str:
        if self.fixed_seconds >= self.busy_seconds:
            return "launch"
        return max(self.unit_seconds, key=self.unit_seconds.__getitem__)

    def count_bytes(self, level: str, nbytes: int, written: bool) -> None:
        totals = self.written_bytes if written else self.read_bytes
        totals[level] = totals.get(level, 0) + nbytes


class Bill:
    """Collects a cost model's charges for a launch that runs on `active` units of an engine."""

    def __init__(self, machine: Machine, engine: Engine, active: int) -> None:
        self._machine = machine
        self._engine = engine
        self._active = max(1, min(active, engine.units))
        self._cost = Cost(machine.spec.launch.start)
        # Indexed by direction: read, then written.
        self._port_bytes = [0.0, 0.0]
        self._latency = [0.0, 0.0]

    def compute(self, cycles: float, operations: float) -> None:
        """The busiest unit's cycles, and the useful operations of all of them."""
        self.busy(self._engine.name, cycles)
        self._cost.operations[self._engine.name] = round(operations)

    def busy(self, unit: str, cycles: float) -> None:
        self._cost.unit_seconds[unit] = self._machine.seconds(cycles)

    def delay(self, seconds: float) -> None:
        """Time that overlaps nothing."""
        self._cost.fixed_seconds += seconds

    def move(
        self, flow: Flow, requested: int | None = None, missed: int | None = None, waste: float = 1
    ) -> None:
        """Charge for an operand.

        The engine asks for `requested` bytes, of which `missed` get past a cache; both default to
        the operand once. `waste` is the bus time that partly used lines take, as a factor.
        """
        machine = self._machine
        requested = flow.nbytes if requested is None else requested
        if machine.cache:
            self._traffic(machine.cache, requested, flow.written, waste)
            self._traffic(flow.level, flow.nbytes if missed is None else missed, flow.written, 1)
            held = self._cost.cached_bytes.get(machine.cache, 0) + flow.nbytes
            self._cost.cached_bytes[machine.cache] = min(held, machine.cache_bytes)
        else:
            self._traffic(flow.level, requested, flow.written, waste)
        self._port_bytes[flow.written] += requested * waste
        latency = machine.levels[flow.level].latency
        self._latency[flow.written] = max(self._latency[flow.written], latency)

    def move_once(self, flows: Iterable[Flow]) -> None:
        for flow in flows:
            self.move(flow)

    def total(self, imbalance: float = 1, **plan: int | str) -> Cost:
        """Close the bill. `imbalance` is the busiest unit's share of the work over the mean."""
        cost, engine = self._cost, self._engine
        port_cycles = max(self._port_bytes) * imbalance / self._active / engine.bytes_per_cycle
        self.busy(f"{engine.name}_port", port_cycles)
        # The first read and the last write each wait out one access with nothing to hide it.
        cost.fixed_seconds += sum(self._latency)
        held = max(s for unit, s in cost.unit_seconds.items() if unit not in self._machine.levels)
        cost.shared[engine.name] = held * self._active / engine.units
        cost.plan = plan
        return cost

    def _traffic(self, level: str, nbytes: int, written: bool, waste: float) -> None:
        cost = self._cost
        cost.count_bytes(level, nbytes, written)
        seconds = cost.unit_seconds.get(level, 0) + nbytes * waste / self._machine.bandwidth(level)
        cost.unit_seconds[level] = cost.shared[level] = seconds
