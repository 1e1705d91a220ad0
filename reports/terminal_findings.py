"""A report's findings in the terminal."""

from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.text import Text

from xpusim.memory.origins import caller_site
from xpusim.reports.console import labelled, plain
from xpusim.reports.schema import ReportData
from xpusim.reports.schema_findings import PartyReport

_MAX_FINDINGS = 20
# What is left of 80 columns beside the labels.
_SOURCE_WIDTH = 64


def findings(report: ReportData) -> Iterator[RenderableType]:
    errors_first = sorted(report.findings, key=lambda finding: finding.severity)
    # In the order found, so that causes come before their effects, unless some must be left out.
    fits = len(report.findings) <= _MAX_FINDINGS
    for finding in report.findings if fits else errors_first[:_MAX_FINDINGS]:
        repeats = f" ({finding.count:,} times)" if finding.count > 1 else ""
        style = "bold red" if finding.severity == "error" else "bold yellow"
        rows = [(each.role, _party(report, each)) for each in finding.all_parties()]
        rows.insert(1, ("what", plain(finding.message)))
        rows.append(("hint", plain(finding.hint)))
        yield Group(
            plain(f"{finding.severity}: {finding.kind}{repeats}", style),
            labelled((f"  {label:9}", text) for label, text in rows if text),
        )
    if len(errors_first) > _MAX_FINDINGS:
        yield plain(f"{len(errors_first) - _MAX_FINDINGS:,} more findings; --json has all.")
    if report.stopped_by:
        yield labelled([("Stopped by", report.stopped_by)])


def _party(report: ReportData, party: PartyReport) -> Text:
    """Its place, its line of source, its callers and its deed."""
    site = caller_site(party.location or "")
    source = plain(report.source_line(*site).strip() if site else "", "cyan")
    source.truncate(_SOURCE_WIDTH, overflow="ellipsis")
    lines = [
        plain(party.location or ""),
        source and Text("> ") + source,
        *(plain(f"from {each}") for each in party.call_chain),
        plain(party.what),
    ]
    return Text("\n").join(filter(None, lines))
