"""The part of a report that describes a tile kernel or a Triton kernel."""

from xpusim.reports.deferred import Record
from xpusim.reports.quantities import Amount, Count


class LineReport(Record):
    """One line of a tile kernel, over all its programs. Ratios are None where they do not apply.

    `coalescing` is the share of the sectors' bytes that are used, and `cache_hits` the share that
    do not come from memory. `bank_conflicts` is 1 where there are none.
    """

    file: str
    line: Count
    time_us: Amount
    steps: Count = 0
    operations: Count = 0
    used_bytes: Count = 0
    requests: Count = 0
    sectors: Count = 0
    transfers: Count = 0
    sectors_per_request: Amount | None = None
    coalescing: Amount | None = None
    cache_hits: Amount | None = None
    transfer_bytes: Amount | None = None
    bank_conflicts: Amount | None = None


class SpanReport(Record):
    """Work on the busiest unit's `compute` or `memory` track, timed from the launch's start."""

    track: str
    name: str
    line: Count
    start_us: Amount
    duration_us: Amount


class KernelReport(Record):
    """A tile kernel. `overlap_us` is how long its busiest unit computes with data on its way.

    Only a run's 100 longest tile launches have `spans`.
    """

    file: str
    first_line: Count
    last_line: Count
    programs: Count
    sector_bytes: Count
    overlap_us: Amount
    lines: list[LineReport]
    spans: list[SpanReport]
