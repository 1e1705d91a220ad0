"""Findings as a report holds them, and the source text that it quotes."""

import linecache
from collections.abc import Sequence

from xpusim.devices import Finding
from xpusim.memory.origins import callers_of
from xpusim.reports.launches import kernel_of, line_of
from xpusim.reports.schema_findings import FindingReport
from xpusim.sim.timeline import Timeline

_CONTEXT_LINES = 2


def quoted_sources(timeline: Timeline, findings: Sequence[Finding]) -> dict[str, dict[int, str]]:
    wanted: set[tuple[str, int, int]] = set()
    for kernel in filter(None, (kernel_of(priced, spans=False) for priced in timeline.totals)):
        wanted.add((kernel.file, kernel.first_line, kernel.last_line))
        wanted.update((each.file, each.line, each.line) for each in kernel.lines)
    for file, line in (each.location for each in findings if each.location and each.location.line):
        wanted.add((file, line - _CONTEXT_LINES, line + _CONTEXT_LINES))
    sources: dict[str, dict[int, str]] = {}
    for file, first, last in sorted(wanted):
        if file not in sources:
            linecache.checkcache(file)
        texts = ((n, linecache.getline(file, n)) for n in range(first, last + 1))
        sources.setdefault(file, {}).update((n, text.rstrip()) for n, text in texts if text)
    return sources


def describe_finding(finding: Finding) -> FindingReport:
    return FindingReport(
        kind=finding.kind.value,
        severity=finding.severity,
        message=finding.message,
        location=line_of(finding.location),
        hint=finding.hint,
        count=finding.count,
        operator=finding.operator,
        launch=finding.launch,
        buffer=finding.buffer,
        allocated_at=line_of(finding.allocated_at),
        released_at=line_of(finding.released_at),
        program=list(finding.program) if finding.program else None,
        call_chain=list(callers_of(finding.location)),
        allocation_chain=list(callers_of(finding.allocated_at)),
        release_chain=list(callers_of(finding.released_at)),
    )
