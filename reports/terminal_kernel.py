"""A tile kernel's lines in the terminal."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from rich.console import Group, RenderableType
from rich.text import Text

from xpusim.reports import kernel_listings as listings
from xpusim.reports.access_pictures import counted, wastefulness
from xpusim.reports.console import format_us, plain, table
from xpusim.reports.kernel_listings import Figure, Variant
from xpusim.reports.schema import ReportData
from xpusim.reports.schema_kernel import KernelReport, LineReport
from xpusim.reports.terminal_access import draw_access

_MAX_LISTINGS, _MAX_VARIANTS, _MAX_LINES, _MAX_PROBLEMS = 6, 12, 12, 3
# A line with no figures is left out if its share of the time would show as 0%.
_LEAST_SHARE = 0.005
_COLUMNS = {
    "Sectors": "how many 32-byte pieces of memory a warp of threads touches at once",
    "Used": "the share of the bytes moved that the line wants",
    "Hits": "the share that a cache already held",
    "Banks": "how many turns an access to shared memory takes",
    "DMA": "the mean size of a copy to or from a core's own memory",
}


def kernel_sections(report: ReportData, explain: bool = False) -> Iterator[RenderableType]:
    """The lines that cost much are drawn, and to `explain`, all that touch memory."""
    kernels = listings.kernel_variants(report)
    shown = listings.listed(kernels, _MAX_LISTINGS)
    for variants in kernels:
        own = [each for each in shown if any(each is other for other in variants)]
        if own and variants[1:]:
            yield _variants(variants)
        for variant in own:
            yield _lines(report, variant)
            yield from _explanations(report, variant, explain)
    if legend := _legend(report, shown):
        yield plain(legend, "dim")
    if more := sum(map(len, kernels)) - len(shown):
        yield plain(f"--json has the lines of {counted(more, 'more kernel variant')}.", "dim")


def explained_advice(report: ReportData) -> set[str]:
    """The advice that `kernel_sections` gives under the lines that it is for."""
    return {
        advice.text
        for variant in listings.listed(listings.kernel_variants(report), _MAX_LISTINGS)
        for line in _costly_lines(variant)
        for advice in variant.launch.advice
        if f" on line {line.line} of {Path(line.file).name}:" in advice.text
    }


def kernel_drawings(report: ReportData) -> Iterator[RenderableType]:
    """For each line that touches memory: its source, what is wrong with it, and its pictures."""
    for variant in listings.listed(listings.kernel_variants(report), _MAX_LISTINGS):
        yield from _explanations(report, variant, draws_all=True)


def _legend(report: ReportData, shown: Sequence[Variant]) -> str:
    names = dict.fromkeys(
        name
        for each in shown
        for line in each.kernel.lines
        for name, figure in zip(
            listings.figure_names(report, each.launch),
            listings.line_figures(report, each.launch, line),
            strict=True,
        )
        if figure.text
    )
    return " ".join(f'"{name}" is {_COLUMNS[name]}.' for name in names)


def _variants(variants: list[Variant]) -> RenderableType:
    shown = listings.listed([variants], _MAX_VARIANTS)
    rows = (
        [each.label, each.launches, format_us(each.launch.duration_us), f"{each.speed_up:.2f}x"]
        for each in shown
    )
    title = f"{variants[0].launch.name} has {len(variants):,} variants"
    title += f", of which these are {len(shown)}" * (len(shown) < len(variants))
    return Group(
        plain(f"{title}; the speed-up is over the slowest", "bold"),
        table(["Variant", ">Launches", ">Time", ">Speed-up"], rows),
    )


def _lines(report: ReportData, variant: Variant) -> RenderableType:
    launch, kernel = variant.launch, variant.kernel
    total = sum(line.time_us for line in kernel.lines) or 1
    figures = [listings.line_figures(report, launch, line) for line in kernel.lines]
    telling = [
        (line, own)
        for line, own in zip(kernel.lines, figures, strict=True)
        if line.time_us / total >= _LEAST_SHARE or any(each.text for each in own)
    ]
    longest = sorted(telling, key=lambda each: -each[0].time_us)[:_MAX_LINES]
    names = listings.figure_names(report, launch)
    kept = [at for at in range(len(names)) if any(own[at].text for _, own in longest)]
    rows: list[Sequence[object]] = []
    heading = None
    for line, own in sorted(longest, key=lambda each: _place(kernel, each[0])):
        function = listings.function_of(kernel, line.file, line.line)
        if function and function != heading:
            number = _number(kernel, function.file, function.first_line)
            rows.append([number, plain(f"def {function.name}", "italic")])
        heading, share = function, line.time_us / total
        rows.append(
            [
                _number(kernel, line.file, line.line),
                "  " * bool(function) + report.source_line(line.file, line.line).strip(),
                format_us(line.time_us),
                f"{share:.0%}" if share >= _LEAST_SHARE else "<1%",
                *(_marked(own[at]) for at in kept),
            ]
        )
    summary = listings.launch_summary(launch, kernel)
    parts: list[RenderableType] = [plain(f"{variant.title}: {summary}", "bold")]
    if rows:
        headers = [">Line", "Source", ">Time", ">Share", *(f">{names[at]}" for at in kept)]
        parts.append(table(headers, rows))
    if more := len(telling) - len(longest):
        parts.append(plain(f"and {counted(more, 'quicker line')}, which --json lists", "dim"))
    if any(each.is_bad and not each.matters for _, own in longest for each in own):
        parts.append(plain("? marks waste whose mending saves under 5%; --explain draws it", "dim"))
    return Group(*parts)


def _explanations(
    report: ReportData, variant: Variant, draws_all: bool
) -> Iterator[RenderableType]:
    launch, kernel = variant.launch, variant.kernel
    lines = [line for line in kernel.lines if line.problems or line.accesses]
    if not draws_all:
        lines = _costly_lines(variant)
    for line in sorted(lines, key=lambda line: _place(kernel, line)):
        source = report.source_line(line.file, line.line).strip()
        number = _number(kernel, line.file, line.line)
        parts: list[RenderableType] = [plain(f"{launch.name}, line {number}: {source}", "bold")]
        for problem in line.problems:
            style = "red" if problem.matters(launch.duration_us) else "yellow"
            text = listings.problem_text(problem, launch)
            parts.append(plain(f"{'!' if style == 'red' else '?'} {text}", style))
        worst = max(line.accesses, key=partial(wastefulness, kernel=kernel), default=None)
        drawn = [each for each in line.accesses if draws_all or each is worst]
        yield Group(*parts, *(draw_access(each, kernel, draws_all) for each in drawn))


def _costly_lines(variant: Variant) -> list[LineReport]:
    us = variant.launch.duration_us
    costly = [line for line in variant.kernel.lines if any(p.matters(us) for p in line.problems)]
    return sorted(costly, key=lambda line: -line.time_us)[:_MAX_PROBLEMS]


def _marked(figure: Figure) -> Text:
    if figure.matters:
        return plain(f"! {figure.text}", "bold red")
    return plain(f"? {figure.text}", "yellow") if figure.is_bad else plain(figure.text)


def _place(kernel: KernelReport, line: LineReport) -> tuple[bool, str, int, int]:
    """The kernel's own lines come first, and then those of each function."""
    function = listings.function_of(kernel, line.file, line.line)
    return bool(function), line.file, function.first_line if function else 0, line.line


def _number(kernel: KernelReport, file: str, line: int) -> str:
    return str(line) if file == kernel.file else f"{Path(file).name}:{line}"
