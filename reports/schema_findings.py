"""The part of a report that describes a bug."""

from typing import Literal

from xpusim.reports.deferred import Record
from xpusim.reports.quantities import Count


class FindingReport(Record):
    kind: str
    severity: Literal["error", "warning"]
    message: str
    location: str | None
    hint: str
    count: Count
    operator: str | None
    launch: str | None
    buffer: str | None
    allocated_at: str | None
    released_at: str | None
    program: list[int] | None = None
    # The callers of `location`, `allocated_at` and `released_at`, from the innermost.
    call_chain: list[str] = []
    allocation_chain: list[str] = []
    release_chain: list[str] = []
