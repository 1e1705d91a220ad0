"""A tile kernel's lines in the terminal."""

from rich.console import Group, RenderableType

from xpusim.reports.console import format_us, plain, table
from xpusim.reports.schema import KernelReport, LaunchReport, LineReport, Report

_MAX_LINES = 12
_SOURCE_WIDTH = 36


def kernel_lines(report: Report, launch: LaunchReport, kernel: KernelReport) -> RenderableType:
    has_dma = "l3" in report.memory
    total = sum(line.time_us for line in kernel.lines) or 1
    longest = sorted(kernel.lines, key=lambda line: -line.time_us)[:_MAX_LINES]
    rows = [
        [
            line.line,
            _short(report.source_line(line.file, line.line)),
            f"{line.time_us / total:.0%}",
            *line_figures(line, has_dma),
        ]
        for line in kernel.lines
        if line in longest
    ]
    headers = [">Line", "Source", ">Time", *(f">{name}" for name in figure_names(has_dma))]
    return Group(
        plain(f"{launch.name}: {launch_summary(launch, kernel)}", "bold"), table(headers, rows)
    )


def launch_summary(launch: LaunchReport, kernel: KernelReport) -> str:
    plan = launch.plan
    parts = [f"{kernel.programs:,} programs in {plan['waves']:,} wave{'s' * (plan['waves'] != 1)}"]
    if "occupancy" in plan:
        parts.append(f"occupancy {plan['occupancy']}")
    parts.append(f"overlap {format_us(kernel.overlap_us)}")
    return ", ".join(parts)


def figure_names(has_dma: bool) -> list[str]:
    return ["DMA", "Used"] if has_dma else ["Sectors", "Used", "Hits", "Banks"]


def line_figures(line: LineReport, has_dma: bool) -> list[str]:
    def shown(value: float | None, form: str, unit: str = "") -> str:
        return "" if value is None else f"{value:{form}}{unit}"

    used = shown(line.coalescing, ".0%")
    if has_dma:
        return [shown(line.transfer_bytes, ",.0f", " B"), used]
    return [
        shown(line.sectors_per_request, ".3g"),
        used,
        shown(line.cache_hits, ".0%"),
        shown(line.bank_conflicts, ".3g", "-way"),
    ]


def _short(source: str) -> str:
    text = source.strip()
    return text if len(text) <= _SOURCE_WIDTH else f"{text[: _SOURCE_WIDTH - 3]}..."
