"""Device specs. Sizes are held in bytes, times in seconds, rates per second or per cycle."""

from functools import cached_property
from typing import Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from xpusim.configs.accuracy import Accuracy
from xpusim.configs.fields import (
    Bandwidth,
    Count,
    Duration,
    Fraction,
    Frequency,
    Granule,
    PositiveRate,
    PositiveSize,
    Power,
    Rate,
    Section,
    Share,
    Size,
)
from xpusim.configs.kernel_figures import MainLoop, RowKernels, Throttle, Winograd
from xpusim.configs.links import HostLink

SCHEMA_VERSION = 1


class Origin(Section):
    """Where one figure of a spec comes from."""

    basis: Literal["sourced", "fitted", "assumed", "override"]
    note: str


class MemoryLevel(Section):
    """One level of the memory hierarchy. `line` is the least it moves at a time."""

    size: Size
    bandwidth: Bandwidth
    efficiency: Fraction = 1.0
    latency: Duration = 150e-9
    line: Granule = 64


class Cache(MemoryLevel):
    """Keeps all of an earlier launch's data until `retention` of its size has passed through.

    It loses it over the next 2 x `fade` of its size.
    """

    retention: Share = 0.5
    fade: Fraction = 0.5


class GPUCache(Cache):
    """No datasheet gives its bandwidth, which by default follows from `sm.l2_bytes_per_cycle`."""

    bandwidth: Bandwidth | None = None  # type: ignore[assignment]


class GlobalMemory(MemoryLevel):
    """Main memory. No allocation that fits inside one `segment` is placed across two."""

    size: PositiveSize
    efficiency: Fraction = 0.85
    latency: Duration = 400e-9
    alignment: Granule = 64
    segment: Granule | None = None
    technology: str = ""


class LaunchCosts(Section):
    """Host time to issue a launch, device time to start it, host time to see it end.

    `stall` is how badly compute and memory overlap: from 0, perfectly, to 1, as a hypotenuse.
    """

    issue: Duration = 2.5e-6
    start: Duration = 2e-6
    wait: Duration = 5e-6
    stall: Share = 0.5


class Host(Section):
    """What drives the device: a software `stack`, on a `cpu` that is `slowdown` times slower."""

    stack: str = "native"
    slowdown: PositiveRate = 1.0
    cpu: str = "xeon-8380"


class MacRates(Section):
    """Multiply-accumulates a cycle in one unit, by operand type; 0 where it has no such path."""

    float64: Rate = 0
    float32: Rate = 0
    tf32: Rate = 0
    float16: Rate = 0
    bfloat16: Rate = 0
    int32: Rate = 0
    int16: Rate = 0
    int8: Rate = 0


class VectorRates(MacRates):
    """General-purpose lanes, which always have a float32 path."""

    float32: PositiveRate


class Units(Section):
    """Identical compute units. `bytes_per_cycle` is each one's port to memory."""

    count: Count
    bytes_per_cycle: PositiveRate = 64


class Clusters(Units):
    """The XPU's general-purpose engines."""

    cores: Count
    macs_per_cycle: VectorRates
    local_memory: PositiveSize = 8 * 2**10
    shared_memory: PositiveSize = 256 * 2**10
    copy_alignment: Granule = 32
    # The port's cycles to start each DMA transfer.
    dma_cycles: Rate = 4


class SDNNEngines(Units):
    """The XPU's matrix engines. Each works on blocks of `block` rows, columns and depth."""

    macs_per_cycle: MacRates
    block: Count = 16
    weight_memory: PositiveSize = 2 * 2**20


class Multiprocessors(Units):
    """The GPU's streaming multiprocessors."""

    macs_per_cycle: VectorRates
    tensor_macs_per_cycle: MacRates = Field(default_factory=MacRates)
    shared_memory: PositiveSize
    registers: Count = 65536
    max_threads: Count = 2048
    max_blocks: Count = 32
    block_threads: Count = 1024
    block_shared_memory: PositiveSize | None = None
    # The driver adds this to each block's shared memory, and rounds the sum up to the granule.
    reserved_shared_memory: Size = 0
    shared_granule: Granule = 256
    # GeForce cards hold float products with float32 sums to this share of the pipeline's rate.
    tensor_cap: Fraction = 1.0
    # Blocks of a tensor-core product that fetch an operand from L2 once between them.
    multicast_blocks: Count = 1
    tensor_alignment: Granule = 16
    copy_alignment: Granule = 16
    unaligned_tensor_rate: Share = 0.0
    # Despite its name, a fitted correction to every loop's efficiency on this card, 1 on average.
    sustained_clock: PositiveRate = 1.0
    l2_bytes_per_cycle: PositiveRate = 32
    # Fitted bus time, not bytes: what a GEMM loses for each reread of rows that straddle lines.
    unaligned_misses: Rate = 0.0
    scalar_loads: Rate = 0.0
    tail: Share = 0.8
    low_occupancy: Share = 0.1

    @property
    def block_shared_limit(self) -> int:
        """The most shared memory that one block can ask for, having opted in to it."""
        whole = self.shared_memory - self.shared_memory % self.shared_granule
        room = max(0, whole - self.reserved_shared_memory)
        return min(room, self.block_shared_memory or room)


class GridLimits(Section):
    """The most blocks that one launch can have along each axis."""

    x: int = Field(default=2**31 - 1, ge=1)
    y: Count = 65535
    z: Count = 65535


class Cores(Units):
    """The CPU's cores. `cache` is the largest cache private to each."""

    bytes_per_cycle: PositiveRate = 8
    macs_per_cycle: VectorRates
    vector: Granule = 64
    cache: PositiveSize = 2**20
    cache_bytes_per_cycle: PositiveRate = 32
    llc_bytes_per_cycle: PositiveRate = 12
    streaming_threads: Count | None = None
    transpose_cycles: PositiveRate = 0.5
    transpose_miss_cycles: Rate = 0.2
    transpose_conflict_cycles: Rate = 0.1
    transpose_efficiency: Fraction = 0.7


class DeviceSpec(Section):
    """What every device has."""

    schema_version: Literal[1] = 1
    name: str
    kind: Literal["xpu", "gpu", "cpu"]
    description: str = ""
    architecture: str = ""
    clock: Frequency
    power: Power | None = None
    gm: GlobalMemory
    launch: LaunchCosts = Field(default_factory=LaunchCosts)
    host: Host = Field(default_factory=Host)
    cache: Literal["cold", "warm", "rotating"] = "cold"
    accuracy: Accuracy = Field(default_factory=Accuracy)
    origins: dict[str, Origin] = Field(default_factory=dict, exclude=True, repr=False)

    def figures(self) -> dict[str, str | int | float]:
        """Every figure by its dotted key, spelt as in a spec file."""
        labels = {"schema_version", "name", "kind", "description", "architecture", "accuracy"}
        figures: dict[str, str | int | float] = {}
        tables = [("", self.model_dump(exclude=labels, exclude_none=True))]
        for prefix, table in tables:
            for key, value in table.items():
                if isinstance(value, dict):
                    tables.append((f"{prefix}{key}.", value))
                else:
                    figures[prefix + key] = value
        return dict(sorted(figures.items(), key=lambda item: item[0].rpartition(".")[0]))

    @cached_property
    def overrides(self) -> dict[str, str | int | float]:
        """The figures that were set for this run."""
        keys = [key for key, origin in self.origins.items() if origin.basis == "override"]
        return {key: value for key, value in self.figures().items() if key in keys} if keys else {}

    def origin(self, key: str) -> Origin:
        """Where the figure with this dotted key comes from."""
        return self.origins.get(key) or Origin(basis="assumed", note="xpusim's default")


class AcceleratorSpec(DeviceSpec):
    """A card in a host."""

    link: HostLink = Field(default_factory=HostLink)


class XPUSpec(AcceleratorSpec):
    """A Kunlun-style card: clusters, SDNN engines and a software-managed L3."""

    kind: Literal["xpu"] = "xpu"
    generation: Count
    index_bits: Count = 64
    max_buffer_floats: Count
    gm_arena: Size = 128 * 2**20
    l3: MemoryLevel
    cluster: Clusters
    sdnn: SDNNEngines
    gemm: MainLoop = Field(default_factory=MainLoop)
    conv: MainLoop = Field(default_factory=MainLoop)

    @model_validator(mode="after")
    def _index_is_a_machine_word(self) -> Self:
        if self.index_bits not in (32, 64):
            raise ValueError(f"index_bits: {self.index_bits} is impossible; it must be 32 or 64")
        return self


class GPUSpec(AcceleratorSpec):
    """A CUDA GPU."""

    kind: Literal["gpu"] = "gpu"
    compute_capability: PositiveRate
    l2: GPUCache
    sm: Multiprocessors
    grid: GridLimits = Field(default_factory=GridLimits)
    fma_gemm: MainLoop = Field(default_factory=MainLoop)
    fma_conv: MainLoop = Field(default_factory=MainLoop)
    tensor_gemm: MainLoop = Field(default_factory=MainLoop)
    tensor_conv: MainLoop = Field(default_factory=MainLoop)
    winograd: Winograd = Field(default_factory=Winograd)
    throttle: Throttle = Field(default_factory=Throttle)
    rows: RowKernels = Field(default_factory=RowKernels)

    @field_validator("sm")
    @classmethod
    def _with_usual_block_limits(cls, sm: Multiprocessors, info: ValidationInfo) -> Multiprocessors:
        """What a spec does not say of one block follows from its compute capability."""
        capability, usual = info.data.get("compute_capability", 0), {}
        if capability < 7:
            usual = {"block_shared_memory": 48 * 2**10}
        elif capability >= 8:
            usual = {"reserved_shared_memory": 2**10, "shared_granule": 128}
        return sm.model_copy(update={key: usual[key] for key in usual.keys() - sm.model_fields_set})


class CPUSpec(DeviceSpec):
    """One CPU socket. `llc` is its last-level cache."""

    kind: Literal["cpu"] = "cpu"
    llc: Cache
    core: Cores
    gemm: MainLoop = Field(default_factory=MainLoop)
    conv: MainLoop = Field(default_factory=MainLoop)


SPEC_BY_KIND: dict[str, type[DeviceSpec]] = {"xpu": XPUSpec, "gpu": GPUSpec, "cpu": CPUSpec}
