"""Findings for the page, with the source around them."""

from xpusim.reports.schema import ReportData
from xpusim.reports.schema_findings import FindingReport

_MAX_FINDINGS = 200
_CONTEXT_LINES = 2


def listed(report: ReportData) -> list[tuple[FindingReport, list[tuple[int, str, bool]]]]:
    """Errors first, each with its numbered lines; the one at fault is marked."""
    result = []
    for finding in sorted(report.findings, key=lambda each: each.severity)[:_MAX_FINDINGS]:
        file, _, number = (finding.location or "").rpartition(":")
        known, line = report.sources.get(file, {}), int(number[:9]) if number.isdecimal() else 0
        near = range(line - _CONTEXT_LINES, line + _CONTEXT_LINES + 1)
        result.append((finding, [(n, known[n], n == line) for n in near if n in known]))
    return result
