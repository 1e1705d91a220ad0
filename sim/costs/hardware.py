"""A device as the cost models see it: engines, memory levels, capabilities and algorithms."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from math import inf
from typing import Any, NamedTuple, Self

import numpy as np

from xpusim.configs.links import HostLink
from xpusim.configs.specs import Cache, DeviceSpec, MacRates, MemoryLevel, Units
from xpusim.memory.dtypes import DType
from xpusim.sim.costs.formulas import Num, hit_rate
from xpusim.sim.costs.power import PowerModel
from xpusim.sim.programs import Product, Programs
from xpusim.sim.work import Convolution, Gemm, OperandTraffic, Reduction

# The types that one rate of a spec serves.
_FORMS = {
    "fp8": ["fp8", "float8_e4m3fn", "float8_e5m2"],
    "fp4": ["float4_e2m1fn"],
    "int4": ["int4", "uint4"],
}


class PrivateCache(NamedTuple):
    """A CPU core's own cache, and the rates at which it and the shared one deliver."""

    size: int
    bytes_per_cycle: float
    shared_bytes_per_cycle: float


@dataclass(frozen=True)
class Engine:
    """Identical compute units; rates are for one unit."""

    name: str
    units: int
    macs_per_cycle: Mapping[str, float]
    bytes_per_cycle: float
    private_cache: PrivateCache | None = None

    @classmethod
    def of(cls, name: str, units: Units, rates: MacRates, own: PrivateCache | None = None) -> Self:
        present = {each: rate for key, rate in rates if rate for each in _FORMS.get(key, [key])}
        return cls(name, units.count, present, units.bytes_per_cycle, own)

    def supports(self, dtype: DType) -> bool:
        return dtype.name in self.macs_per_cycle

    def lane_rate(self, dtype: DType) -> float:
        """Operations a cycle: narrow types can widen to float32, and wide ones take two lanes."""
        widened = self.macs_per_cycle["float32"] * min(1, 4 / dtype.itemsize)
        native = self.macs_per_cycle.get(dtype.name, 0)
        return native if native and dtype.itemsize > 4 else max(native, widened)

    def port_cycles(self, requested: Num, missed: Num, private_hits: Num = 0) -> Num:
        """A unit's cycles to move these bytes. A CPU core gets each at its own level's rate."""
        if (near := self.private_cache) is None:
            return requested / self.bytes_per_cycle
        shared_hits = requested - missed - private_hits
        hits = private_hits / near.bytes_per_cycle + shared_hits / near.shared_bytes_per_cycle
        return hits + missed / self.bytes_per_cycle


class Algorithms(NamedTuple):
    """The ways in which a device's libraries do one kind of work.

    `accumulate(machine, work, operands)` gives a cost accumulator for each. `branches(machine,
    work)` gives the choices in it that depend on sizes, on which a batch's launches must agree.
    """

    accumulate: Callable[..., list[Any]]
    branches: Callable[..., Hashable] = lambda *_: None


class Threads(NamedTuple):
    """Hardware threads, which run a `warp` at a time and hide latency `per_unit` at once."""

    warp: int
    per_unit: int


class AccessPath(NamedTuple):
    """The way from a tile kernel's lanes to memory."""

    # Where a DMA engine moves the data, past any cache and while the lanes wait: its setup cycles.
    dma_cycles: float | None = None
    # The cache that a unit has left when its programs take all the on-chip memory that they may.
    least_cache_bytes: int = 0
    # Whether each warp's stores and atomics go on to the shared cache, which carries them out.
    writes_through: bool = False
    # Where accesses pass through banks and a load-store unit: the bytes of one pass.
    wavefront_bytes: int = 0


class RowPasses(NamedTuple):
    """A kernel's later passes over its rows: the shares that stay on chip and that miss the cache.

    `latency_cycles` is the least that all passes take, where barriers between them set a limit.
    """

    on_chip: Num
    missed: Num
    efficiency: Num = 1
    latency_cycles: Num = None


class DotCycles(NamedTuple):
    """One unit's cycles for a tile kernel's `dot`, of whose lanes one program `uses` a share."""

    engine: Engine
    peak: float
    cycles: float
    uses: float = 1
    spill_cycles: float = 0


@dataclass(frozen=True, eq=False, kw_only=True)
class Machine(ABC):
    """A device of any kind. Each module in `kinds` builds its own, and overrides what differs."""

    spec: DeviceSpec
    vector: Engine
    matrix: Engine | None = None
    levels: Mapping[str, MemoryLevel]
    main: str
    # The level, if any, that all traffic to `main` passes through.
    cache: str | None = None
    # None on the host itself.
    link: HostLink | None = None
    # A pass over memory goes to this many vector units, in blocks of this many elements.
    streaming_units: int
    block_elements: int
    # The bytes that one vector unit can hold.
    unit_memory: int
    threads: Threads | None = None
    access: AccessPath
    # The bytes that rows must be multiples of for the matrix engine's full rate; 0 if any will do.
    matrix_alignment: int = 0
    # By the type of work.
    algorithms: Mapping[type, Algorithms]
    # For a fit that costs many GPU GEMMs again: the one plan of each that need be looked at.
    chosen_plans: Any = None

    @property
    def cache_bytes(self) -> int:
        return self.levels[self.cache].size if self.cache else 0

    def seconds(self, cycles: Num) -> Num:
        return cycles / self.spec.clock

    def bandwidth(self, level: str) -> float:
        """Sustained bytes a second."""
        return self.levels[level].bandwidth * self.levels[level].efficiency

    def inter_launch_hit_rate(self, distance: Num, capacity: Num) -> Num:
        """The share of an earlier launch's data still cached, `distance` bytes of traffic later."""
        cache = self.levels[self.cache or self.main]
        assert isinstance(cache, Cache)
        if distance is inf:
            return 0.0
        lost = (distance / capacity - cache.retention) / (2 * cache.fade)
        return np.minimum(np.maximum(1 - lost, 0), 1)

    def cold_bytes(self, traffic: OperandTraffic) -> Num:
        """The bytes of an operand that no earlier launch has left in the cache."""
        if not self.cache or traffic.distance is inf:
            return traffic.nbytes
        return traffic.nbytes * (1 - self.inter_launch_hit_rate(traffic.distance, self.cache_bytes))

    @cached_property
    def power(self) -> PowerModel:
        return PowerModel.of(self.spec)

    def engine_joules(self, engine: Engine, peak_cycles: Num) -> Num:
        """For work that would take all the engine's units this long at their peak rate."""
        each = self.power.matrix_cycle if engine is self.matrix else self.power.vector_cycle
        return peak_cycles * (each * engine.units)

    def is_unaligned(self, work: Gemm | Convolution) -> bool:
        """Whether the matrix engine has the work's type, but cannot run it at its full rate."""
        return False

    def row_passes(self, work: Reduction) -> RowPasses:
        row_bytes = work.length * work.dtype.itemsize
        on_chip = hit_rate(self.unit_memory, row_bytes)
        return RowPasses(on_chip, (1 - on_chip) * (1 - hit_rate(self.cache_bytes, row_bytes)))

    def untiled_transpose(self, rows: int, row_bytes: int) -> tuple[float, float] | None:
        """Where a transpose is not staged on chip: cycles an element, and its memory efficiency."""
        return None

    def resident_programs(self, work: Programs, staging_bytes: int) -> int:
        """How many of a tile kernel's programs one unit can hold."""
        return 1

    def staging_room(self, work: Programs) -> int:
        """The bytes that one program has for operands fetched ahead of a `dot`."""
        return self.unit_memory - work.on_chip_bytes

    @abstractmethod
    def dot_cycles(self, dot: Product, threads: int, active: int) -> DotCycles:
        """At the library's own rate for this tile, with `active` units busy."""
