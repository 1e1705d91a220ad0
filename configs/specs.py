"""Device specs: the facts of the hardware, as a datasheet, a header or a driver gives them.

Sizes are held in bytes, times in seconds, and rates per second or per cycle. Whatever is fitted is
declared in `coefficients`, and joins a spec as a table of its own or as a table's base class.
"""

from functools import cached_property
from typing import Literal, Self

from pydantic import Field, NonNegativeInt, ValidationInfo, field_validator, model_validator

from xpusim.configs.accuracy import Accuracy
from xpusim.configs.coefficients import (
    CacheCoefficients,
    ClusterCoefficients,
    CoreCoefficients,
    EnergyCoefficients,
    HostCoefficients,
    LaunchCosts,
    MainLoop,
    MainMemoryCoefficients,
    MemoryCoefficients,
    MultiprocessorCoefficients,
    RowKernels,
    Throttle,
    UnitCoefficients,
    Winograd,
)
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
    Size,
)
from xpusim.configs.links import HostLink

SCHEMA_VERSION = 1


class Provenance(Section):
    """The provenance of one value of a spec."""

    basis: Literal["sourced", "fitted", "assumed", "override"]
    """How the value was come by."""
    note: str
    """The source, the data that it was fitted to, or the reason for assuming it."""


class MemoryLevel(MemoryCoefficients):
    """One level of the memory hierarchy."""

    size: Size
    """Its capacity in bytes; 0 if the device lacks the level."""
    bandwidth: Bandwidth
    """Its peak bytes a second, reads and writes together."""
    latency: Duration = 150e-9
    """The seconds that one access takes on an idle device."""
    line: Granule = 64
    """The fewest bytes that it moves at a time."""


class Cache(MemoryLevel, CacheCoefficients):
    """A level that the hardware manages, and that all traffic to main memory passes through."""


class GPUCache(Cache):
    """A GPU's L2 cache."""

    bandwidth: Bandwidth | None = None  # type: ignore[assignment]
    """Its peak bytes a second, which no datasheet gives; if None, by `sm.l2_bytes_per_cycle`."""


class GlobalMemory(MainMemoryCoefficients, MemoryLevel):
    """A device's main memory."""

    size: PositiveSize
    """The bytes that a program can use, after the driver and ECC have had theirs."""
    latency: Duration = 400e-9
    """The seconds that one access takes on an idle device."""
    alignment: Granule = 64
    """The bytes that each allocation's address and size are multiples of."""
    segment: Granule | None = None
    """The bytes between boundaries that an allocation crosses only if it is longer than this."""
    technology: str = ""
    """`hbm` or `gddr`, which chooses among the fitted coefficients."""


class Host(HostCoefficients):
    """The machine and the software that drive a device."""

    stack: str = "native"
    """The software stack, by its name in stacks.toml."""
    cpu: str = "xeon-8380"
    """The name or the file of the spec of the host's CPU."""
    system: str = "pcie"
    """The name or the file of the system spec of the machine that such cards usually come in."""


class MacRates(Section):
    """The peak rates of one unit by operand type, which are 0 where it has no such path."""

    float64: Rate = 0
    """Multiply-accumulates a cycle on float64."""
    float32: Rate = 0
    """Multiply-accumulates a cycle on float32."""
    tf32: Rate = 0
    """Multiply-accumulates a cycle on float32 that is rounded to TF32."""
    float16: Rate = 0
    """Multiply-accumulates a cycle on float16; on tensor cores, with float32 sums."""
    bfloat16: Rate = 0
    """Multiply-accumulates a cycle on bfloat16."""
    int32: Rate = 0
    """Multiply-accumulates a cycle on int32."""
    int16: Rate = 0
    """Multiply-accumulates a cycle on int16."""
    int8: Rate = 0
    """Multiply-accumulates a cycle on int8."""
    int4: Rate = 0
    """Multiply-accumulates a cycle on int4."""
    fp8: Rate = 0
    """Multiply-accumulates a cycle on 8-bit floats, in the forms E4M3 and E5M2."""
    fp4: Rate = 0
    """Multiply-accumulates a cycle on 4-bit floats, in the form E2M1."""


class VectorRates(MacRates):
    """The peak rates of one unit's general-purpose lanes."""

    float32: PositiveRate
    """Multiply-accumulates a cycle on float32, which such lanes always have."""


class Units(UnitCoefficients):
    """Identical compute units."""

    count: Count
    """How many of them the device has."""


class Clusters(Units, ClusterCoefficients):
    """The XPU's general-purpose engines."""

    cores: Count
    """The cores in each cluster."""
    macs_per_cycle: VectorRates
    local_memory: PositiveSize = 8 * 2**10
    """The bytes private to each core."""
    shared_memory: PositiveSize = 256 * 2**10
    """The bytes that a cluster's cores share."""
    copy_alignment: Granule = 32
    """The bytes that a DMA copy must be aligned to on the chip."""


class SDNNEngines(Units):
    """The XPU's matrix engines."""

    macs_per_cycle: MacRates
    block: Count = 16
    """The rows, columns and depth that an engine multiplies at a time."""
    weight_memory: PositiveSize = 2 * 2**20
    """The bytes in each engine that hold weights or sums."""


class Multiprocessors(Units, MultiprocessorCoefficients):
    """The GPU's streaming multiprocessors."""

    macs_per_cycle: VectorRates
    tensor_macs_per_cycle: MacRates = Field(default_factory=MacRates)
    shared_memory: PositiveSize
    """The bytes of shared memory in each SM."""
    registers: Count = 65536
    """The 32-bit registers in each SM."""
    max_threads: Count = 2048
    """The most threads resident on an SM."""
    max_blocks: Count = 32
    """The most blocks resident on an SM."""
    block_threads: Count = 1024
    """The most threads in one block."""
    block_shared_memory: PositiveSize | None = None
    """The most bytes of shared memory that one block may ask for, if there is a cap."""
    reserved_shared_memory: Size = 0
    """The bytes that the driver adds to each block's shared memory."""
    shared_granule: Granule = 256
    """The bytes that a block's shared memory, with the driver's part, is rounded up to."""
    tensor_cap: Fraction = 1.0
    """The share of the tensor pipeline's rate that GeForce cards allow with float32 sums."""
    tensor_alignment: Granule = 16
    """The bytes that rows must be multiples of for tensor cores to load them at the full rate."""
    copy_alignment: Granule = 16
    """The bytes that an asynchronous copy must be aligned to at both ends."""

    @property
    def block_shared_limit(self) -> int:
        """The most shared memory that one block can ask for, having opted in to it."""
        whole = self.shared_memory - self.shared_memory % self.shared_granule
        room = max(0, whole - self.reserved_shared_memory)
        return min(room, self.block_shared_memory or room)


class GridLimits(Section):
    """The most blocks that one launch can have along each axis."""

    x: int = Field(default=2**31 - 1, ge=1)
    """The most blocks along x."""
    y: Count = 65535
    """The most blocks along y."""
    z: Count = 65535
    """The most blocks along z."""


class Cores(CoreCoefficients, Units):
    """The CPU's cores."""

    macs_per_cycle: VectorRates
    vector: Granule = 64
    """The bytes in a vector register."""
    cache: PositiveSize = 2**20
    """The bytes in the largest cache that is private to each core."""
    streaming_threads: Count | None = None
    """The most threads that a pass over memory is given; if None, one for each core."""


class DeviceSpec(Section):
    """A device: the facts of its hardware, and the cost model's coefficients for it."""

    schema_version: Literal[1] = 1
    """The version of the file format."""
    name: str
    """What reports call the device; by default, its file's name."""
    kind: Literal["xpu", "gpu", "cpu"]
    """The kind of device, which decides the other keys."""
    description: str = ""
    """The product's full name."""
    architecture: str = ""
    """The name of its generation, which chooses among the fitted coefficients."""
    clock: Frequency
    """The hertz of the clock that cycles are counted in; on a GPU, the boost clock."""
    power: Power | None = None
    """The power limit in watts, by default the rated power. With none, nothing is throttled."""
    gm: GlobalMemory
    launch: LaunchCosts = Field(default_factory=LaunchCosts)
    energy: EnergyCoefficients = Field(default_factory=EnergyCoefficients)
    host: Host = Field(default_factory=Host)
    cache: Literal["cold", "warm", "rotating"] = "cold"
    """The state of the caches when a run starts."""
    accuracy: Accuracy = Field(default_factory=Accuracy)
    origins: dict[str, Provenance] = Field(default_factory=dict, exclude=True, repr=False)
    """The provenance of each value that is not a default, by dotted key."""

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

    def origin(self, key: str) -> Provenance:
        """Where the figure with this dotted key comes from."""
        return self.origins.get(key) or Provenance(basis="assumed", note="xpusim's default")


class AcceleratorSpec(DeviceSpec):
    """A card in a host."""

    link: HostLink = Field(default_factory=HostLink)


class XPUSpec(AcceleratorSpec):
    """A Kunlun-style card: clusters, SDNN engines and a software-managed L3."""

    kind: Literal["xpu"] = "xpu"
    """Always `xpu`."""
    generation: Count
    """The chip's generation, from 1. It changes no estimate."""
    dies: Count = 1
    """The devices that the runtime counts on one card. The rest of the spec describes one."""
    runtime_model: NonNegativeInt | None = None
    """The runtime's `XPUATTR_MODEL`; by default that of the generation's first card."""
    index_bits: Count = 64
    """The bits in a kernel's signed element index, 32 or 64."""
    max_buffer_floats: Count
    """The floats in the buffer that holds a tensor's largest magnitude for quantisation."""
    gm_arena: Size = 128 * 2**20
    """The bytes of global memory that a context reserves for its guards' scratch."""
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
    """Always `gpu`."""
    compute_capability: PositiveRate
    """CUDA's version number for the SM, such as 8.6."""
    attention_library: str = "auto"
    """The library of attention kernels, by its name in attention.toml, or the card's usual one."""
    quantised_library: str = "auto"
    """The library of quantised products, by its name in quantised.toml, or a tuned one."""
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
    """Always `cpu`."""
    llc: Cache
    core: Cores
    gemm: MainLoop = Field(default_factory=MainLoop)
    conv: MainLoop = Field(default_factory=MainLoop)


SPEC_BY_KIND: dict[str, type[DeviceSpec]] = {"xpu": XPUSpec, "gpu": GPUSpec, "cpu": CPUSpec}
