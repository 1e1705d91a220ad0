"""Findings as a report holds them, and the source text that it quotes."""

import linecache
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property

from xpusim.memory.findings import Finding, LaunchClue, Party, release_party
from xpusim.memory.origins import caller_site, callers_of
from xpusim.reports.launches import line_of
from xpusim.reports.lines import quoted_lines
from xpusim.reports.schema_findings import FindingReport, PartyReport, allocation_role
from xpusim.sim.timeline import Timeline
from xpusim.sim.trace import Launch

CONTEXT_LINES = 2


def describe_findings(findings: Sequence[Finding], timeline: Timeline) -> list[FindingReport]:
    launches = _Launches(timeline)
    return [_describe(finding, launches) for finding in findings]


def quoted_sources(
    timeline: Timeline, findings: Sequence[FindingReport]
) -> dict[str, dict[int, str]]:
    wanted = {each for priced in timeline.totals for each in quoted_lines(priced)}
    for party in (party for finding in findings for party in finding.parties):
        if site := caller_site(party.location or ""):
            wanted.add((site.file, site.line - CONTEXT_LINES, site.line + CONTEXT_LINES))
        callers = filter(None, map(caller_site, party.call_chain))
        wanted.update((file, line, line) for file, line in callers)
    sources: dict[str, dict[int, str]] = {}
    for file, first, last in sorted(wanted):
        if file not in sources:
            linecache.checkcache(file)
        texts = ((n, linecache.getline(file, n)) for n in range(first, last + 1))
        sources.setdefault(file, {}).update((n, text.rstrip()) for n, text in texts if text)
    return sources


class _Launches:
    """Finds the launch that a clue means, among those in the latency."""

    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline

    @cached_property
    def _alike(self) -> dict[tuple[str, str], list[tuple[int, Launch]]]:
        alike = defaultdict(list)
        for index, (launch, *_) in enumerate(self._timeline.counted()):
            alike[launch.task.name, launch.stream].append((index, launch))
        return alike

    def index(self, clue: LaunchClue, is_exact: bool) -> int | None:
        rows = self._alike.get((clue.name, clue.stream), [])
        end = bisect_right(rows, clue.latest, key=lambda row: row[1].number)
        for index, launch in (rows[place] for place in reversed(range(end))):
            if is_exact:  # a launch that a finding stopped is not in the trace
                return index if launch.number == clue.latest else None
            uses_it = clue.buffer is None or clue.buffer in launch.buffers
            if uses_it and clue.site in (None, launch.origin.site):
                return index
        return None


def _describe(finding: Finding, launches: _Launches) -> FindingReport:
    culprit, chain = finding.culprit, list(callers_of(finding.location))
    if finding.program and culprit and culprit.site and not chain:
        chain = [f"{culprit.site}, in the launch", *callers_of(culprit.site)]
    parties, what = list(_others(finding)), ""
    if own := [each for each in parties if (each.role, each.site) == ("call", finding.location)]:
        parties.remove(own[0])
        what = own[0].what
    elif culprit and any(each.launch for each in parties):
        what = f"{culprit.name} on {culprit.stream}"
    at_fault = PartyReport(
        role="at",
        what=what,
        location=line_of(finding.location) or finding.operator,
        call_chain=chain,
        launch_index=launches.index(culprit, is_exact=True) if culprit else None,
    )
    others = (
        PartyReport(
            role=each.role,
            what=each.what,
            location=line_of(each.site),
            call_chain=list(callers_of(each.site)),
            launch_index=launches.index(each.launch, is_exact=False) if each.launch else None,
        )
        for each in parties
    )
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
        call_chain=chain,
        allocation_chain=list(callers_of(finding.allocated_at)),
        release_chain=list(callers_of(finding.released_at)),
        parties=[at_fault, *others],
    )


def _others(finding: Finding) -> Iterator[Party]:
    yield from finding.others
    if finding.allocated_at and finding.allocated_at != finding.location:
        yield Party(allocation_role(finding.kind), "", finding.allocated_at)
    if finding.released_at and finding.released_at != finding.location:
        yield release_party(finding.buffer or "", finding.released_at, finding.ended_by)
