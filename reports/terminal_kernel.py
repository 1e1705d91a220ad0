"""A tile kernel's lines in the terminal."""

from collections.abc import Iterator
from pathlib import Path

from rich.console import Group, RenderableType

from xpusim.configs.units import format_size
from xpusim.reports.console import format_us, plain, table
from xpusim.reports.schema import LaunchReport, ReportData
from xpusim.reports.schema_kernel import KernelReport, LineReport

_MAX_KERNELS, _MAX_LINES = 4, 12
# A line with no figures is left out if its share of the time would show as 0%.
_LEAST_SHARE = 0.005


def kernel_sections(report: ReportData) -> Iterator[RenderableType]:
    tiled = [(launch, launch.kernel) for launch in report.launches if launch.kernel]
    slowest = {each[0].name: each for each in sorted(tiled, key=lambda each: each[0].duration_us)}
    for launch, kernel in sorted(
        list(slowest.values())[-_MAX_KERNELS:], key=lambda each: each[0].start_us
    ):
        yield kernel_lines(report, launch, kernel)


def kernel_lines(report: ReportData, launch: LaunchReport, kernel: KernelReport) -> RenderableType:
    has_dma = "l3" in report.memory
    total = sum(line.time_us for line in kernel.lines) or 1
    telling = [
        line
        for line in kernel.lines
        if line.time_us / total >= _LEAST_SHARE or any(line_figures(line, has_dma))
    ]
    longest = sorted(telling, key=lambda line: -line.time_us)[:_MAX_LINES]
    rows = [
        [
            f"{'' if line.file == kernel.file else Path(line.file).name + ':'}{line.line}",
            report.source_line(line.file, line.line).strip(),
            f"{share:.0%}" if (share := line.time_us / total) >= _LEAST_SHARE else "<1%",
            *line_figures(line, has_dma),
        ]
        for line in telling
        if line in longest
    ]
    headers = [">Line", "Source", ">Time", *(f">{name}" for name in figure_names(has_dma))]
    # Only a warp's request has a textbook count of sectors.
    hidden = () if "occupancy" in launch.plan else (">Sectors",)
    kept = [i for i, name in enumerate(headers) if name not in hidden and any(r[i] for r in rows)]
    parts: list[RenderableType] = [
        plain(f"{launch.name}: {launch_summary(launch, kernel)}", "bold")
    ]
    if rows:
        parts.append(table([headers[i] for i in kept], ([row[i] for i in kept] for row in rows)))
    if more := len(telling) - len(rows):
        parts.append(plain(f"and {_counted(more, 'quicker line')}, which --json lists", "dim"))
    return Group(*parts)


def launch_summary(launch: LaunchReport, kernel: KernelReport) -> str:
    plan = launch.plan
    parts = [f"{_counted(kernel.programs, 'program')} in {_counted(int(plan['waves']), 'wave')}"]
    if "sampled_programs" in plan:
        parts[0] += f" (sampled: {plan['sampled_programs']:,} ran)"
    if "occupancy" in plan:
        parts.append(f"occupancy {plan['occupancy']}")
    if "registers" in plan:
        spills = f" ({plan['spill_bytes']:,} B spilled)" if plan["spill_bytes"] else ""
        parts.append(f"{plan['registers']} registers{spills}")
        parts += [f"{format_size(int(plan['on_chip_bytes']))} shared"] * bool(plan["on_chip_bytes"])
    parts.append(f"overlap {format_us(kernel.overlap_us)}" if kernel.overlap_us else "no overlap")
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
        "ok" if line.bank_conflicts == 1 else shown(line.bank_conflicts, ".3g", "-way"),
    ]


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
