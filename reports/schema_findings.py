"""The part of a report that describes a bug."""

from typing import Literal

from xpusim.reports.deferred import Record
from xpusim.reports.quantities import Count


class PartyReport(Record):
    """A line that has a part in a finding, with its callers from the innermost.

    `launch_index` is its launch's place in the report's `launches`.
    """

    role: str
    what: str = ""
    location: str | None
    call_chain: list[str] = []
    launch_index: Count | None = None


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
    # The line at fault first. A report of an earlier release has none.
    parties: list[PartyReport] = []

    def all_parties(self) -> list[PartyReport]:
        """Its `parties`, or for an earlier release's report the lines that it names."""
        if self.parties:
            return self.parties
        lines = [("at", self.location or self.operator, self.call_chain)]
        if self.allocated_at != self.location:
            lines.append((allocation_role(self.kind), self.allocated_at, self.allocation_chain))
        lines.append(("released", self.released_at, self.release_chain))
        return [
            PartyReport(role=role, location=at, call_chain=chain) for role, at, chain in lines if at
        ]


def allocation_role(kind: str) -> str:
    return "requested" if kind == "null-pointer" else "allocated"
