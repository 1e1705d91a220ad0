"""A spec as the cost models see it: engines and memory levels, whatever the device's kind."""

from collections.abc import Mapping
from dataclasses import dataclass

from xpusim.configs.specs import CPUSpec, DeviceSpec, GPUSpec, MacRates, MemoryLevel, Units, XPUSpec
from xpusim.memory.dtypes import DType

# A block of 256 threads with four elements each, as elementwise CUDA kernels are launched.
_GPU_BLOCK_ELEMENTS = 1024
# The least work for which a CPU library starts another thread.
_CPU_GRAIN_ELEMENTS = 32768
# What each XPU core fetches in one DMA.
_XPU_CORE_ELEMENTS = 64


@dataclass(frozen=True)
class Engine:
    """Identical compute units; rates are for one unit."""

    name: str
    units: int
    macs_per_cycle: Mapping[str, float]
    bytes_per_cycle: float

    def supports(self, dtype: DType) -> bool:
        return dtype.name in self.macs_per_cycle

    def lane_rate(self, dtype: DType) -> float:
        """Operations a cycle: narrow types can widen to float32, and wide ones take two lanes."""
        widened = self.macs_per_cycle["float32"] * min(1, 4 / dtype.itemsize)
        native = self.macs_per_cycle.get(dtype.name, 0)
        return native if native and dtype.itemsize > 4 else max(native, widened)


@dataclass(frozen=True, eq=False)
class Machine:
    """`cache`, if there is one, names the level that all traffic to `main` passes through."""

    spec: DeviceSpec
    vector: Engine
    matrix: Engine | None
    block_elements: int
    levels: Mapping[str, MemoryLevel]
    main: str
    cache: str | None

    def seconds(self, cycles: float) -> float:
        return cycles / self.spec.clock

    def bandwidth(self, level: str) -> float:
        """Sustained bytes a second."""
        return self.levels[level].bandwidth * self.levels[level].efficiency

    @property
    def cache_bytes(self) -> int:
        return self.levels[self.cache].size if self.cache else 0


def describe(spec: DeviceSpec, prefix: str = "") -> Machine:
    """The machine for a spec. A card's host takes a prefix, to keep its names apart."""

    def engine(name: str, units: Units, rates: MacRates) -> Engine:
        present = {dtype: rate for dtype, rate in rates if rate}
        return Engine(prefix + name, units.count, present, units.bytes_per_cycle)

    matrix = None
    if isinstance(spec, XPUSpec):
        vector = engine("cluster", spec.cluster, spec.cluster.macs_per_cycle)
        matrix = engine("sdnn", spec.sdnn, spec.sdnn.macs_per_cycle)
        block, name, level = spec.cluster.cores * _XPU_CORE_ELEMENTS, "l3", spec.l3
    elif isinstance(spec, GPUSpec):
        vector = engine("cuda_cores", spec.sm, spec.sm.macs_per_cycle)
        matrix = engine("tensor_cores", spec.sm, spec.sm.tensor_macs_per_cycle)
        block, name, level = _GPU_BLOCK_ELEMENTS, "l2", spec.l2
    else:
        assert isinstance(spec, CPUSpec)
        vector = engine("cores", spec.core, spec.core.macs_per_cycle)
        block, name, level = _CPU_GRAIN_ELEMENTS, "llc", spec.llc
    is_cache = not isinstance(spec, XPUSpec) and level.size > 0
    levels = {prefix + name: level, prefix + "gm": spec.gm}
    cache = prefix + name if is_cache else None
    return Machine(spec, vector, matrix, block, levels, prefix + "gm", cache)
