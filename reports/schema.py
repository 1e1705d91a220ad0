"""The report: what `--json` stores, and all that any view of a run reads."""

from typing import Literal

from xpusim.memory.origins import StepPhase
from xpusim.reports.deferred import DeferredRecord, Record
from xpusim.reports.quantities import Amount, Count, Difference, Gain
from xpusim.reports.schema_findings import FindingReport
from xpusim.reports.schema_kernel import KernelReport, SpanReport
from xpusim.reports.schema_overview import OverviewReport
from xpusim.reports.schema_pytorch import TorchReport
from xpusim.reports.schema_system import SystemReport
from xpusim.sim.trust import Basis

SCHEMA_VERSION = 1


def microseconds(seconds: float) -> float:
    return round(seconds * 1e6, 6)


def joules(amount: float) -> float:
    return float(f"{amount:.9g}")


class Traffic(Record):
    read_bytes: Count = 0
    written_bytes: Count = 0

    @property
    def traffic_bytes(self) -> int:
        return self.read_bytes + self.written_bytes


class LevelReport(Traffic):
    """One memory level. Traffic leaves out staging; a cache's peak is the most a launch touches."""

    peak_bytes: Count = 0
    capacity_bytes: Count
    bytes_per_s: Amount = 0.0
    reserved_bytes: Count = 0
    fragmentation: Amount = 0.0


class AdviceReport(Record):
    """A change and what the model says it saves; `measured` is whether a measurement backs that."""

    text: str
    saves_us: Gain
    measured: bool

    @property
    def is_for_whole_model(self) -> bool:
        """Whether one option makes it for every launch, so that the overview prices it for all."""
        return "(--precision " in self.text


class LaunchReport(DeferredRecord):
    """One launch. `unit_us` is how long each unit is busy, and `plan` the tiles and waves chosen.

    `roofline_us` is the least time that the datasheet's peaks allow for the algorithm chosen.
    """

    name: str
    operator: str | None
    layer: str | None = None
    stream: str
    engine: str = ""
    phase: Literal["compute", "upload", "download", "prepare"]
    start_us: Amount
    duration_us: Amount
    cycles: Count
    bound_by: str
    traffic: dict[str, Traffic]
    operations: dict[str, Count]
    unit_us: dict[str, Amount]
    plan: dict[str, int | str]
    roofline_us: Amount
    peak_ops_per_s: Amount = 0.0
    basis: Basis
    advice: list[AdviceReport]
    location: str | None
    # The launches on other streams that it waited for, by their places in the report's list.
    waits_for: list[Count] = []
    kernel: KernelReport | None = None
    # In a PyTorch program, where `layer` is the module.
    step_phase: StepPhase | None = None
    # Above the idle draw.
    work_joules: Amount | None = None
    # With its share of the idle draw while it runs. Both are None if the report has no `energy`.
    joules: Amount | None = None
    # The part of its time that the power limit adds.
    throttled_us: Amount = 0.0
    # Its card's rank, and the bytes that it sends over each link to other cards.
    card: Count = 0
    sent_bytes: dict[str, Count] = {}
    # Of a copy that fetches from another card: that card, which is the one that sends.
    fetched_from: Count | None = None

    @property
    def sender(self) -> int:
        return self.card if self.fetched_from is None else self.fetched_from

    @property
    def end_us(self) -> float:
        return self.start_us + self.duration_us

    def times_of(self, span: SpanReport) -> tuple[float, float]:
        """A span's start and end on the run's clock, kept inside the launch."""
        start = self.start_us + span.start_us
        return min(start, self.end_us), min(start + span.duration_us, self.end_us)


class BufferReport(Record):
    """An allocation, `offset` bytes into its level. `guard` indexes the report's `guards`.

    `written_by` and `read_by` index the report's `launches`. The buffers that are `at_peak` are
    those that make up their level's `peak_bytes`.
    """

    name: str
    level: str
    offset: Count
    nbytes: Count
    start_us: Amount
    end_us: Amount
    guard: Count | None = None
    spilled: bool = False
    # What it holds, such as weights or activations. Known in a model and in a PyTorch program.
    role: str | None = None
    written_by: list[Count] = []
    read_by: list[Count] = []
    at_peak: bool = False


class GuardReport(Record):
    name: str
    start_us: Amount
    end_us: Amount


class DevicePowerReport(Record):
    """One card's part in a run's energy, or that of a host that runs launches."""

    joules: Amount
    watts: Amount
    idle_watts: Amount
    limit_watts: Amount | None
    throttled_us: Amount


class EnergyReport(Record):
    """Of all the devices, over the latency. `watts` is the mean.

    `parts` has the joules of `operations`, of each memory level's bytes and of the `idle` draw.
    """

    joules: Amount
    watts: Amount
    basis: Basis
    parts: dict[str, Amount]
    devices: dict[str, DevicePowerReport]


class BudgetReport(Record):
    """In microseconds for the latency, in joules for the energy, and otherwise in bytes."""

    name: str
    limit: Amount
    used: Amount
    met: bool


class SpillReport(Record):
    """Scratch that asked for L3 and went to global memory."""

    buffer: str
    nbytes: Count
    l3_free_bytes: Count
    operator: str | None
    location: str | None


class BlockReport(Record):
    """A stretch of memory that a buffer or an arena holds. A hole has no name."""

    offset: Count
    nbytes: Count
    name: str | None


class ShortageReport(Record):
    """The request that found no room, and the whole of its level, in order, at that moment."""

    level: str
    capacity_bytes: Count
    buffer: str
    nbytes: Count
    blocks: list[BlockReport]

    def largest_blocks(self, most: int) -> list[BlockReport]:
        largest = sorted(self.blocks, key=lambda block: -block.nbytes)[:most]
        return sorted(largest, key=lambda block: block.offset)


class TensorReport(Record):
    shape: list[int]
    dtype: str
    layout: str


class LayerReport(Record):
    """One node of a model, with those `fused` into it. Its bytes are those live while it runs.

    `error` is its largest difference from full precision over the peak, and `added_error` the same
    with both given this run's inputs.
    """

    name: str
    operators: list[str] = []
    fused: list[str] = []
    # The operator that the model's file gives for this node, and for each that is fused into it.
    written_as: dict[str, str] = {}
    start_us: Amount
    end_us: Amount
    duration_us: Amount
    launches: Count
    bound_by: str
    on_host: bool = False
    weight_bytes: Count = 0
    activation_bytes: Count = 0
    scratch_bytes: Count = 0
    l3_bytes: Count = 0
    error: float | None = None
    added_error: float | None = None


class PassReport(Record):
    """What the launches would take more without this pass alone, with cold caches and no L3."""

    name: str
    enabled: bool = True
    saved_launches: Difference = 0
    saved_us: Gain = 0.0
    saved_bytes: Difference = 0


class L3Point(Record):
    l3_bytes: Count
    latency_us: Gain


class ModelReport(DeferredRecord):
    """A model's section. Its activations and scratch are peaks, and `l3_curve` is a forecast."""

    inputs: dict[str, TensorReport]
    batch: Count | None
    largest_batch: Count | None
    weight_bytes: Count
    activation_bytes: Count
    scratch_bytes: Count
    l3_plan: str | None
    l3_curve: list[L3Point]
    passes: list[PassReport]
    layers: list[LayerReport]


class ModuleReport(Record):
    """A PyTorch module's section. With it, the report's times and launches are of one step."""

    inputs: dict[str, TensorReport]
    batch: Count | None


class ReportData(DeferredRecord):
    """The fields of a report, which are all that its views read.

    `latency_us` runs from the first launch to the last with inputs resident; uploads, downloads
    and one-off preparation are in `staging`.
    """

    schema_version: Literal[1] = 1
    target: str | None = None
    device: str
    overrides: dict[str, str | int | float] = {}
    # None in a report that an earlier release stored.
    overview: OverviewReport | None = None
    cycles: Count
    latency_us: Amount
    latency_range_us: tuple[Amount, Amount]
    latency_basis: Basis
    device_validated: bool = False
    host: str
    host_us: Amount
    cache: str
    precision: str = "native"
    # The types that matrix products, convolutions and attention run in, with the most used first.
    product_types: list[str] = []
    staging_us: dict[str, Amount]
    memory: dict[str, LevelReport]
    operations: dict[str, Count]
    launches: list[LaunchReport]
    staging: list[LaunchReport]
    spills: list[SpillReport]
    buffers: list[BufferReport] = []
    guards: list[GuardReport] = []
    budgets: list[BudgetReport] = []
    checked: bool = True
    findings: list[FindingReport]
    notes: list[str]
    outputs: dict[str, TensorReport] = {}
    model: ModelReport | None = None
    # The lines of tile kernels, and those around findings, by file and number.
    sources: dict[str, dict[int, str]] = {}
    # The error that ended the program early, where a finding or a lack of memory explains it.
    stopped_by: str | None = None
    shortage: ShortageReport | None = None
    pytorch: TorchReport | None = None
    module: ModuleReport | None = None
    # None in a report that an earlier release stored.
    energy: EnergyReport | None = None
    system: SystemReport | None = None

    @property
    def title(self) -> str:
        settings = ", ".join(f"{key} = {value}" for key, value in self.overrides.items())
        title = f"{self.target} on {self.device}" if self.target else self.device
        return f"{title} ({settings})" if settings else title

    @property
    def batch(self) -> int | None:
        section = self.model or self.module
        return section.batch if section else None

    @property
    def errors(self) -> list[FindingReport]:
        return [finding for finding in self.findings if finding.severity == "error"]

    def source_line(self, file: str, line: int) -> str:
        return self.sources.get(file, {}).get(line, "")
