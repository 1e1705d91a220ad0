"""The cost model's coefficients: values that are fitted or assumed so that times come out right.

None is a fact about the hardware, and each absorbs more than its name says. A table of `specs`
that holds both inherits its coefficients from here, so that `spec.sm.tail` is beside
`spec.sm.count`. Only the coefficients that the first release had are public; a new one is not.
"""

from pydantic import Field

from xpusim.configs.fields import (
    Bandwidth,
    Count,
    Draw,
    Duration,
    Energy,
    Fraction,
    PositiveRate,
    PositiveSize,
    Rate,
    Section,
    Share,
)


class MemoryCoefficients(Section):
    """The coefficients of any level of memory."""

    efficiency: Fraction = 1.0
    """The share of the peak bandwidth that kernels sustain; absorbs bank conflicts."""


class MainMemoryCoefficients(MemoryCoefficients):
    """The coefficients of global memory."""

    efficiency: Fraction = 0.85
    """The share of the peak bandwidth that kernels sustain; absorbs refresh, row misses and ECC."""


class CacheCoefficients(Section):
    """The coefficients of a cache's hit rate on what an earlier launch left in it."""

    retention: Share = 0.5
    """The reuse distance up to which all hits, as a share of the size; absorbs set conflicts."""
    fade: Fraction = 0.5
    """Half the further share over which the hit rate falls to 0; absorbs the replacement policy."""


class LaunchCosts(Section):
    """The fixed costs of a launch, and how well its compute and its memory traffic overlap."""

    issue: Duration = 2.5e-6
    """The host's seconds to issue a launch; absorbs the runtime and the driver."""
    start: Duration = 2e-6
    """The device's seconds to start a launch; absorbs any cost that follows no size."""
    wait: Duration = 5e-6
    """The host's seconds to see a stream end; absorbs polling and waking the thread."""
    stall: Share = 0.5
    """0 if the longer of compute and memory hides the other, 1 if they add as a hypotenuse."""


class HostCoefficients(Section):
    """The coefficients of the machine that drives a device."""

    slowdown: PositiveRate = 1.0
    """A factor on the software stack's host times; absorbs the host's CPU and its load."""


class Staging(Section):
    """The host's own copy between pageable memory and the pinned buffer that the card can reach."""

    to_device: Bandwidth | None = None
    """Bytes a second staged for an upload, or None if free; absorbs the driver's chunking."""
    to_host: Bandwidth | None = None
    """Bytes a second staged for a download, or None if free; absorbs page faults too."""
    blocking_overlap: Share = 0.0
    """In a blocking copy, the share of the shorter of staging and bus that the longer hides."""
    non_blocking_overlap: Share = 0.0
    """The same share in a non-blocking copy; both absorb the driver's double buffering."""


class LinkCoefficients(Section):
    """The coefficients of the bus between a card and its host."""

    to_host_ratio: PositiveRate = 1.0
    """The rate of downloads over that of uploads; absorbs the chipset and the DMA engines."""
    staging: Staging = Field(default_factory=Staging)


class UnitCoefficients(Section):
    """The coefficients of any compute unit."""

    bytes_per_cycle: PositiveRate = 64
    """Bytes a cycle through one unit's port; absorbs whatever stops a few units filling a bus."""


class ClusterCoefficients(UnitCoefficients):
    """The coefficients of an XPU's cluster."""

    dma_cycles: Rate = 4
    """The port's cycles to start each DMA transfer; absorbs the cost of short, scattered runs."""


class MultiprocessorCoefficients(UnitCoefficients):
    """The coefficients of a GPU's SM that all of its main loops share."""

    multicast_blocks: Count = 1
    """Tensor-core blocks that share one fetch from L2; absorbs the library's cluster shapes."""
    unaligned_tensor_rate: Share = 0.0
    """The share of the tensor cores' rate left for unaligned rows; absorbs their narrow loads."""
    sustained_clock: PositiveRate = 1.0
    """Not a clock: a factor on loops' efficiency, 1 on average; absorbs one card's quirks."""
    l2_bytes_per_cycle: PositiveRate = 32
    """Bytes a cycle that L2 gives each SM if `l2.bandwidth` is unset; absorbs the crossbar."""
    unaligned_misses: Rate = 0.0
    """Bus time, not traffic, per reread byte of rows that straddle lines; absorbs blocks' drift."""
    scalar_loads: Rate = 0.0
    """The share of time added where rows do not start on 16 bytes; absorbs narrower loads."""
    tail: Share = 0.8
    """The share of a last wave's empty part that is paid for; absorbs its lighter contention."""
    low_occupancy: Share = 0.1
    """The share of time added as resident warps fall from 16 to 0; absorbs exposed latency."""


class CoreCoefficients(UnitCoefficients):
    """The coefficients of a CPU's core."""

    bytes_per_cycle: PositiveRate = 8
    """Bytes a cycle to one core from main memory; absorbs its miss queue and its prefetchers."""
    cache_bytes_per_cycle: PositiveRate = 32
    """Bytes a cycle from its private cache; absorbs L1 and the loop's own instructions."""
    llc_bytes_per_cycle: PositiveRate = 12
    """Bytes a cycle to one core from the last-level cache; absorbs the interconnect's latency."""
    transpose_cycles: PositiveRate = 0.5
    """Cycles to transpose an element within L1; absorbs how well the library vectorises it."""
    transpose_miss_cycles: Rate = 0.2
    """Further cycles an element once a column's lines outgrow L1; absorbs TLB misses."""
    transpose_conflict_cycles: Rate = 0.1
    """Further cycles an element per doubling by which rows crowd L1's sets; absorbs evictions."""
    transpose_efficiency: Fraction = 0.7
    """The share of a stream's bandwidth that a transpose reaches; absorbs lost prefetching."""


class MainLoop(Section):
    """A library GEMM's inner loop: the share of the peak it reaches, and its small-work losses."""

    efficiency: Fraction = 0.85
    """The share of the peak rate on large tiles; absorbs instructions that do not multiply."""
    prologue: Rate = 16
    """Extra depth of k for each tile; absorbs the pipeline's fill and the epilogue."""
    small_tile: Rate = 0.0
    """The share of time added per unit of 64/m + 64/n; absorbs a small tile's poorer reuse."""
    step_cycles: Rate = 0.0
    """On a GPU, the fewest cycles for a step of k; absorbs the latency of its prefetch."""


class Winograd(Section):
    """A library's Winograd convolutions."""

    efficiency: Fraction = 0.7
    """The share of the peak rate that the fused kernel reaches; absorbs its transforms."""
    prologue: Rate = 16
    """Extra input channels for each fused block; absorbs its set-up and its output transform."""
    transform_efficiency: Fraction = 0.8
    """The share of the bandwidth that unfused transforms reach; absorbs their arithmetic."""


class EnergyCoefficients(Section):
    """The power model. What is None is worked out from the rated power when the spec is loaded."""

    idle: Draw | None = None
    """The watts with the clocks up and nothing to do; absorbs leakage, refresh and the fans."""
    active: Draw | None = None
    """Further watts while every unit holds a launch; absorbs clock trees and waiting threads."""
    vector_cycle: Energy | None = None
    """The joules of a cycle of one unit's lanes at their peak rate; absorbs registers."""
    matrix_cycle: Energy | None = None
    """The joules of a cycle of one matrix engine at its peak rate; absorbs on-chip memory."""
    gm_byte: Energy | None = None
    """The joules to move a byte of global memory; absorbs its controllers."""
    chip_byte: Energy | None = None
    """The joules to move a byte of L2, L3 or the last-level cache; absorbs the crossbar."""
    voltage_exponent: Rate | None = None
    """Work's joules follow the clock raised to this; absorbs the curve of voltage against clock."""
    voltage_floor: Fraction | None = None
    """The share of those joules left at the lowest voltage; absorbs memory's fixed voltage."""


class Throttle(Section):
    """Earlier names for figures of `energy`, which `migrations` sets from them."""

    fma_watts: PositiveRate | None = None
    """`energy.vector_cycle`, in nanojoules."""
    tensor_watts: PositiveRate | None = None
    """`energy.matrix_cycle`, in nanojoules."""
    exponent: Fraction | None = None
    """1 / (1 + `energy.voltage_exponent`)."""
    onset: Duration | None = None
    """It has no effect, since the limit holds for launches of any length."""


class RowKernels(Section):
    """A GPU library's softmax and norms, which give each row to a group of threads."""

    efficiency: Fraction = 0.95
    """The share of a stream's bandwidth that these and `gemv` reach; absorbs their barriers."""
    unaligned: Fraction = 0.95
    """A further share where rows are not multiples of 16 bytes; absorbs narrower loads."""
    on_chip: PositiveSize = 4096
    """The bytes of the longest row that is read only once; absorbs the choice of kernel."""
    softmax_in_flight: PositiveRate = 400
    """The rows of a softmax that compete for L2 at once; absorbs occupancy."""
    norm_in_flight: PositiveRate = 1600
    """The rows of a norm that compete for L2 at once; absorbs occupancy."""
    steepness: PositiveRate = 1
    """The hit rate is L2's size over those rows', raised to this; absorbs replacement."""
    reread: Fraction = 0.8
    """The share of the rereads that L2 has lost that reach global memory; absorbs hits in L1."""
    vectors_per_thread: PositiveRate = 2
    """A row's 16-byte vectors for each thread; absorbs the library's choice of block size."""
    pass_cycles: PositiveRate = 1000
    """The fewest cycles for a wave of rows to make a pass; absorbs latency and barriers."""
