"""A report's findings in the terminal."""

from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.text import Text

from xpusim.reports.console import labelled, plain
from xpusim.reports.schema import ReportData

_MAX_FINDINGS = 20


def findings(report: ReportData) -> Iterator[RenderableType]:
    errors_first = sorted(report.findings, key=lambda finding: finding.severity)
    # In the order found, so that causes come before their effects, unless some must be left out.
    fits = len(report.findings) <= _MAX_FINDINGS
    for finding in report.findings if fits else errors_first[:_MAX_FINDINGS]:
        repeats = f" ({finding.count:,} times)" if finding.count > 1 else ""
        style = "bold red" if finding.severity == "error" else "bold yellow"
        origin = "requested" if finding.kind == "null-pointer" else "allocated"
        details = {
            "at": _with_callers(finding.location, finding.call_chain) or finding.operator,
            "what": finding.message,
            origin: finding.allocated_at != finding.location
            and _with_callers(finding.allocated_at, finding.allocation_chain),
            "released": _with_callers(finding.released_at, finding.release_chain),
            "hint": finding.hint,
        }
        yield Group(
            plain(f"{finding.severity}: {finding.kind}{repeats}", style),
            labelled((f"  {label:9}", text) for label, text in details.items() if text),
        )
    if len(errors_first) > _MAX_FINDINGS:
        yield plain(f"{len(errors_first) - _MAX_FINDINGS:,} more findings; --json has all.")
    if report.stopped_by:
        yield labelled([("Stopped by", report.stopped_by)])


def _with_callers(site: str | None, chain: list[str]) -> Text | None:
    lines = [site, *(f"from {each}" for each in chain)] if site else []
    return Text("\n").join(map(plain, lines)) if lines else None
