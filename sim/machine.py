"""A spec as the cost models see it: engines and memory levels, whatever the device's kind."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from math import inf
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from xpusim.configs.accuracy import Accuracy
from xpusim.configs.fields import Section
from xpusim.configs.specs import (
    Cache,
    CPUSpec,
    DeviceSpec,
    GPUSpec,
    Host,
    MacRates,
    MemoryLevel,
    Units,
    XPUSpec,
)
from xpusim.memory.dtypes import DType
from xpusim.sim.work import OperandTraffic

# A block of 256 threads with four elements each, as elementwise CUDA kernels are launched.
_GPU_BLOCK_ELEMENTS = 1024
# The least work for which a CPU library starts another thread.
_CPU_GRAIN_ELEMENTS = 32768
# What each XPU core fetches in one DMA.
_XPU_CORE_ELEMENTS = 64
# The parts of a spec that no launch's cost depends on, as a machine's spec holds them.
_BLANK: dict[str, Any] = {
    **dict.fromkeys(("name", "description", "architecture"), ""),
    "cache": "cold",
    "host": Host.model_construct(),
    "accuracy": Accuracy.model_construct(),
    "origins": {},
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

    def supports(self, dtype: DType) -> bool:
        return dtype.name in self.macs_per_cycle

    def lane_rate(self, dtype: DType) -> float:
        """Operations a cycle: narrow types can widen to float32, and wide ones take two lanes."""
        widened = self.macs_per_cycle["float32"] * min(1, 4 / dtype.itemsize)
        native = self.macs_per_cycle.get(dtype.name, 0)
        return native if native and dtype.itemsize > 4 else max(native, widened)

    def port_cycles(self, requested: Any, missed: Any, private_hits: Any = 0) -> Any:
        """A unit's cycles to move these bytes. A CPU core gets each at its own level's rate."""
        if (near := self.private_cache) is None:
            return requested / self.bytes_per_cycle
        shared_hits = requested - missed - private_hits
        hits = private_hits / near.bytes_per_cycle + shared_hits / near.shared_bytes_per_cycle
        return hits + missed / self.bytes_per_cycle


@dataclass(frozen=True, eq=False)
class Machine:
    """`cache`, if there is one, names the level that all traffic to `main` passes through.

    A pass over memory is dealt to `streaming_units` vector units, `block_elements` at a time, and
    each of them can hold `unit_memory` bytes.
    """

    spec: DeviceSpec
    vector: Engine
    matrix: Engine | None
    block_elements: int
    streaming_units: int
    unit_memory: int
    levels: Mapping[str, MemoryLevel]
    main: str
    cache: str | None
    # For a fit that prices many GPU GEMMs again: the one plan of each that need be looked at.
    chosen_plans: Any = None

    def retained(self, distance: Any, capacity: Any) -> Any:
        """The share of an earlier launch's data still cached, `distance` bytes of traffic later."""
        cache = self.levels[self.cache or self.main]
        assert isinstance(cache, Cache)
        if distance is inf:
            return 0.0
        lost = (distance / capacity - cache.retention) / (2 * cache.fade)
        return np.minimum(np.maximum(1 - lost, 0), 1)

    def cold_bytes(self, flow: OperandTraffic) -> Any:
        """The bytes of an operand that no earlier launch has left in the cache."""
        if not self.cache or flow.distance is inf:
            return flow.nbytes
        return flow.nbytes * (1 - self.retained(flow.distance, self.cache_bytes))

    def seconds(self, cycles: Any) -> Any:
        return cycles / self.spec.clock

    def bandwidth(self, level: str) -> float:
        """Sustained bytes a second."""
        return self.levels[level].bandwidth * self.levels[level].efficiency

    @property
    def cache_bytes(self) -> int:
        return self.levels[self.cache].size if self.cache else 0


def describe(spec: DeviceSpec, prefix: str = "") -> Machine:
    """The machine for a spec. A card's host takes a prefix, to keep its names apart.

    Specs that are equal in all that bears on a launch's cost share one machine, and so its
    remembered costs. The machine's own `spec` is blank in the rest, which callers read elsewhere.
    """
    return _machine_of(_Same(spec), prefix)


class _Same:
    """A spec by identity, which is far quicker to compare than its values."""

    def __init__(self, spec: DeviceSpec) -> None:
        self.spec = spec

    def __hash__(self) -> int:
        return id(self.spec)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.spec is self.spec


_machines: WeakValueDictionary[Hashable, Machine] = WeakValueDictionary()


@lru_cache(maxsize=64)
def _machine_of(same: _Same, prefix: str) -> Machine:
    spec = same.spec
    values = {name: getattr(spec, name) for name in type(spec).model_fields if name not in _BLANK}
    # Capacities decide where operands lie, which a launch is told. Only having no L3 at all shows
    # in a cost, since partial results must then meet in global memory.
    for name in values.keys() & {"gm", "l3"}:
        values[name] = values[name].model_copy(update={"size": min(1, values[name].size)})
    key = prefix, _hashable(values)
    if (machine := _machines.get(key)) is None:
        machine = _machines[key] = _build(type(spec).model_construct(**values, **_BLANK), prefix)
    return machine


def _hashable(values: Mapping[str, object]) -> Hashable:
    return tuple([_hashable(vars(v)) if isinstance(v, Section) else v for v in values.values()])


def _build(spec: DeviceSpec, prefix: str) -> Machine:
    def engine(name: str, units: Units, rates: MacRates) -> Engine:
        present = {dtype: rate for dtype, rate in rates if rate}
        return Engine(prefix + name, units.count, present, units.bytes_per_cycle)

    matrix = None
    if isinstance(spec, XPUSpec):
        vector = engine("cluster", spec.cluster, spec.cluster.macs_per_cycle)
        matrix = engine("sdnn", spec.sdnn, spec.sdnn.macs_per_cycle)
        block, name, level = spec.cluster.cores * _XPU_CORE_ELEMENTS, "l3", spec.l3
        units, memory = spec.cluster.count, spec.cluster.shared_memory
    elif isinstance(spec, GPUSpec):
        vector = engine("cuda_cores", spec.sm, spec.sm.macs_per_cycle)
        matrix = engine("tensor_cores", spec.sm, spec.sm.tensor_macs_per_cycle)
        bandwidth = spec.l2.bandwidth or max(
            spec.sm.count * spec.sm.l2_bytes_per_cycle * spec.clock, 1.5 * spec.gm.bandwidth
        )
        block, name, level = (
            _GPU_BLOCK_ELEMENTS,
            "l2",
            spec.l2.model_copy(update={"bandwidth": bandwidth}),
        )
        units, memory = spec.sm.count, spec.sm.shared_memory
    else:
        assert isinstance(spec, CPUSpec)
        core = spec.core
        own = PrivateCache(core.cache, core.cache_bytes_per_cycle, core.llc_bytes_per_cycle)
        vector = replace(engine("cores", core, core.macs_per_cycle), private_cache=own)
        units, memory = min(core.count, core.streaming_threads or core.count), core.cache
        block, name, level = _CPU_GRAIN_ELEMENTS, "llc", spec.llc
    is_cache = not isinstance(spec, XPUSpec) and level.size > 0
    levels = {prefix + name: level, prefix + "gm": spec.gm}
    cache = prefix + name if is_cache else None
    return Machine(spec, vector, matrix, block, units, memory, levels, prefix + "gm", cache)
