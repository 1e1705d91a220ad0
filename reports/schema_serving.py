"""The report of a language model's serving: what `xpusim llm --json` stores."""

from typing import Literal

from xpusim.reports.deferred import DeferredRecord, Record
from xpusim.reports.quantities import Amount, Count, Difference
from xpusim.reports.schema import BudgetReport
from xpusim.reports.schema_overview import OverviewReport
from xpusim.sim.trust import Basis

SCHEMA_VERSION = 1


class ServedModel(Record):
    """Parameters leave out norms, biases and routers; `active_parameters` are those of a token."""

    name: str
    family: str
    layers: Count
    parameters: Count
    active_parameters: Count
    precision: str
    kv_cache: str


class ServedLoad(Record):
    """Lengths are drawn evenly between their two ends."""

    mode: Literal["batch", "concurrency", "rate"]
    requests: Count
    concurrency: Count | None = None
    rate_per_s: Amount | None = None
    input_len: tuple[Count, Count]
    output_len: tuple[Count, Count]


class ServedMemory(Record):
    """That of the fullest card. The cache takes what is left of `usable_bytes`, if anything is.

    `largest_batch` is for the longest requests, `largest_context` for one request alone, and
    `largest_context_of_batch` for as many as were asked for at once.
    """

    capacity_bytes: Count
    usable_bytes: Count
    runtime_bytes: Count
    weight_bytes: Count
    activation_bytes: Count
    cache_bytes: Difference
    request_cache_bytes: Count
    peak_cache_bytes: Count = 0
    largest_batch: Count
    largest_context: Count
    largest_context_of_batch: Count
    context_bound_by: Literal["memory", "model"]


class Percentiles(Record):
    p50_us: Amount
    p90_us: Amount
    p99_us: Amount


class ServedPhase(Record):
    """Steps with a prompt in them are `prefill`, and the others `decode`. Times are of a mean step.

    `bounds_us` divides it by what each kernel waits for, and `parts_us` by the kind of kernel.
    """

    steps: Count
    step_us: Amount
    step_tokens: Amount
    bound_by: str
    bounds_us: dict[str, Amount]
    parts_us: dict[str, Amount]


class ServedQueue(Record):
    """The most requests that ran at once, and that waited, and how often one lost its cache."""

    peak_running: Count
    peak_waiting: Count
    evictions: Count
    is_overloaded: bool


class ServedEnergy(Record):
    """Of all the cards, without their host. Tokens are those of the answers."""

    joules: Amount
    joules_per_token: Amount
    watts: Amount
    basis: Basis


class ServedMoment(Record):
    """The most that there was of each from this time until the next moment's."""

    time_us: Amount
    running: Count
    # Those that run, and those that wait.
    requests: Count
    cache_bytes: Count


class ServedBatch(Record):
    """The mean times if this many of the same requests were sent at once."""

    batch: Count
    tokens_per_s: Amount
    ttft_us: Amount
    tpot_us: Amount | None
    latency_us: Amount


class ServingData(DeferredRecord):
    """Times are means over the requests, but a batch's `latency_us` runs to its last token.

    There are none unless the weights and one request fit.
    """

    schema_version: int = SCHEMA_VERSION
    kind: Literal["llm"] = "llm"
    overview: OverviewReport | None = None
    model: ServedModel
    device: str
    system: str | None = None
    cards: Count
    tensor_parallel: Count
    pipeline_parallel: Count
    expert_parallel: Count
    software: str
    step_tokens: Count | None = None
    overrides: dict[str, str | int | float] = {}
    load: ServedLoad
    fits: bool
    memory: ServedMemory
    ttft_us: Amount | None = None
    ttft_range_us: tuple[Amount, Amount] | None = None
    tpot_us: Amount | None = None
    tpot_range_us: tuple[Amount, Amount] | None = None
    latency_us: Amount | None = None
    latency_range_us: tuple[Amount, Amount] | None = None
    tokens_per_s: Amount | None = None
    tokens_per_s_range: tuple[Amount, Amount] | None = None
    latency_basis: Basis | None = None
    basis_reason: str = ""
    percentiles: dict[str, Percentiles] = {}
    phases: dict[str, ServedPhase] = {}
    queue: ServedQueue | None = None
    energy: ServedEnergy | None = None
    budgets: list[BudgetReport] = []
    notes: list[str] = []
    # For the first token, a later one and the whole answer: the least time within which 0%, 1%
    # and so on to 100% of the requests have it.
    spreads_us: dict[str, list[Amount]] = {}
    # The run in equal parts of its time. The last moment is its end.
    history: list[ServedMoment] = []
    batch_curve: list[ServedBatch] = []
