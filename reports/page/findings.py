"""Findings for the page, with the source of each party and of its callers."""

from typing import NamedTuple

from xpusim.memory.origins import caller_site
from xpusim.reports.findings import CONTEXT_LINES
from xpusim.reports.schema import ReportData
from xpusim.reports.schema_findings import FindingReport, PartyReport

_MAX_FINDINGS = 200


class Quoted(NamedTuple):
    """A party, its numbered lines with its own marked, and each caller with its line of source."""

    party: PartyReport
    lines: list[tuple[int, str, bool]]
    callers: list[tuple[str, str]]


def listed(report: ReportData) -> list[tuple[FindingReport, list[Quoted]]]:
    """Errors first."""
    return [
        (finding, [_quoted(report, party) for party in finding.all_parties()])
        for finding in sorted(report.findings, key=lambda each: each.severity)[:_MAX_FINDINGS]
    ]


def _quoted(report: ReportData, party: PartyReport) -> Quoted:
    file, line = caller_site(party.location or "") or ("", 0)
    known, reach = report.sources.get(file, {}), CONTEXT_LINES if party.role == "at" else 1
    near = range(line - reach, line + reach + 1)
    sites = map(caller_site, party.call_chain)
    calls = (report.source_line(*site).strip() if site else "" for site in sites)
    return Quoted(
        party,
        [(n, known[n], n == line) for n in near if n in known],
        list(zip(party.call_chain, calls, strict=True)),
    )
