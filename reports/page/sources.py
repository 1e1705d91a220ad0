"""Tile kernels for the page, line by line."""

from typing import Any

from xpusim.reports.kernel_listings import figure_names, launch_summary, line_figures
from xpusim.reports.schema import LaunchReport, ReportData
from xpusim.reports.schema_kernel import KernelReport

_MAX_KERNELS = 12


def kernels(report: ReportData) -> list[dict[str, Any]]:
    """The slowest launch of each kernel."""
    tiled = [(launch, launch.kernel) for launch in report.launches if launch.kernel]
    slowest = {
        (k.file, k.first_line, each.name): (each, k)
        for each, k in sorted(tiled, key=lambda p: p[0].duration_us)
    }
    chosen = sorted(slowest.values(), key=lambda pair: pair[0].duration_us)[-_MAX_KERNELS:]
    return [_listing(report, *pair) for pair in sorted(chosen, key=lambda pair: pair[0].start_us)]


def _listing(report: ReportData, launch: LaunchReport, kernel: KernelReport) -> dict[str, Any]:
    costs = {(each.file, each.line): each for each in kernel.lines}
    total = sum(each.time_us for each in kernel.lines) or 1
    known = report.sources.get(kernel.file, {})
    own = [(kernel.file, n) for n in known if kernel.first_line <= n <= kernel.last_line]
    faulty = {each.location for each in report.findings}
    rows, previous = [], None
    for file, line in sorted({*own, *costs}, key=lambda site: (site[0] != kernel.file, site)):
        cost = costs.get((file, line))
        rows.append(
            {
                "line": line,
                "text": report.source_line(file, line),
                "apart": previous not in (None, (file, line - 1)),
                "share": cost and cost.time_us / total,
                "figures": cost and [each.text for each in line_figures(report, launch, cost)],
                "faulty": f"{file}:{line}" in faulty,
            }
        )
        previous = (file, line)
    return {
        "launch": launch,
        "file": kernel.file,
        "summary": launch_summary(launch, kernel),
        "columns": figure_names(report, launch),
        "rows": rows,
    }
