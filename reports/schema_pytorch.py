"""The section of a report that only a PyTorch program has."""

from typing import Literal

from xpusim.reports.deferred import DeferredRecord, Record
from xpusim.reports.quantities import Amount, Count


class WaitReport(Record):
    """A call that makes the host wait for the card without saying so, and how often it does."""

    call: str
    location: str | None
    count: Count


class OperatorReport(Record):
    name: str
    launches: Count
    time_us: Amount


class StepReport(Record):
    """One step. The card is busy for `device_us` of it, and the host for `host_us`.

    `without_waits_us` is what it would take if the host did not stop at its `hidden_waits`.
    `phase_us` and `operators` divide the launches' time. Collectives, which `phase_us` leaves out,
    run for `communication_us`, and nothing else runs for `exposed_communication_us` of that.
    """

    latency_us: Amount
    latency_range_us: tuple[Amount, Amount]
    device_us: Amount
    host_us: Amount
    launches: Count
    bound_by: Literal["device", "host", "synchronization", "communication"]
    phase_us: dict[str, Amount]
    hidden_waits: list[WaitReport]
    without_waits_us: Amount
    operators: list[OperatorReport]
    # None in a report that an earlier release stored.
    joules: Amount | None = None
    communication_us: Amount = 0.0
    exposed_communication_us: Amount = 0.0
    # The number of launches in the run before it.
    first_launch: Count | None = None


class HolderReport(Record):
    """The tensors that one line allocated, in like modules, and that are alive at the peak.

    Where that line's activations come from a library, `library_line` is the library's own.
    """

    location: str | None
    module: str | None
    role: str
    tensors: Count
    nbytes: Count
    library_line: str | None = None


class TorchMemoryReport(Record):
    """The caching allocator's peaks. `context_bytes` lie outside both, and are assumed.

    `split_bytes` divides the reserved peak: what is alive at the allocated peak, and then `holes`.
    """

    allocated_peak_bytes: Count
    reserved_peak_bytes: Count
    context_bytes: Count
    capacity_bytes: Count
    peak_phase: str | None
    split_bytes: dict[str, Count]
    holders: list[HolderReport]
    out_of_memory_errors: Count
    # What the last of those asked the card for, and what was free then.
    refused_bytes: Count | None = None
    free_bytes: Count | None = None


class MemorySample(Record):
    """The bytes of the tensors that are alive, by what they hold, from this time on."""

    time_us: Amount
    phase: str | None
    split_bytes: dict[str, Count]


class MemoryCurve(Record):
    """Memory through the stretch of the run that holds the peak: a `step`, counted from 1, or else
    what lies outside the steps. Each sample is the fullest moment of its share of the time."""

    step: Count | None
    duration_us: Amount
    samples: list[MemorySample]


class AssumptionReport(Record):
    text: str
    location: str | None
    count: Count


class TorchReport(DeferredRecord):
    """`step_ends_at` says what was taken to end a step. The steady one is the median of the rest.

    `unknown_operators` have no description of their work, and were costed by their bytes. A
    distributed job has `cards` processes, of which only the one with this `rank` was run.
    """

    version: str
    steps: Count
    step_ends_at: str | None
    first_step: StepReport | None
    steady_step: StepReport | None
    memory: TorchMemoryReport
    largest_batch: Count | None = None
    assumptions: list[AssumptionReport]
    unknown_operators: list[OperatorReport]
    cards: Count = 1
    rank: Count | None = None
    memory_curve: MemoryCurve | None = None
