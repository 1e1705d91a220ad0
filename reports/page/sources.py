"""Tile kernels for the page, line by line."""

import re
from collections import defaultdict
from collections.abc import Hashable
from typing import Any

from xpusim.reports import kernel_listings as listings
from xpusim.reports.kernel_listings import Variant
from xpusim.reports.page.accesses import drawings
from xpusim.reports.schema import ReportData
from xpusim.reports.schema_kernel import FunctionReport, KernelReport, LineReport

_MAX_LISTINGS, _MAX_VARIANTS, _MAX_DRAWN_LINES, _MAX_DRAWN_ACCESSES = 16, 40, 16, 4
_TERMS = re.compile("(programs?|waves?|occupancy|registers|overlap)")


def kernels(report: ReportData) -> list[dict[str, Any]]:
    """For each kernel that has room, its variants and the listings of some of them."""
    every = listings.kernel_variants(report)
    chosen = {each.index for each in listings.listed(every, _MAX_LISTINGS)}
    return [
        {
            "count": len(variants),
            "variants": listings.listed([variants], _MAX_VARIANTS),
            "listed": chosen,
            "listings": [_listing(report, each) for each in variants if each.index in chosen],
            "others": len(every) - min(len(every), _MAX_LISTINGS),
        }
        for variants in every
        if any(each.index in chosen for each in variants)
    ]


def rivals(report: ReportData) -> list[list[Variant]]:
    """Groups of kernels that seem to do one job in different ways, each at its fastest.

    They read and write buffers of the same sizes, and none reads what another of them wrote.
    """
    fastest = [
        min(variants, key=lambda each: each.launch.duration_us)
        for variants in listings.kernel_variants(report)
    ]
    if not 1 < len(fastest) <= _MAX_LISTINGS:
        return []
    groups: dict[Hashable, list[tuple[Variant, set[int]]]] = defaultdict(list)
    for variant in fastest:
        written = [each for each in report.buffers if variant.index in each.written_by]
        read = [each for each in report.buffers if variant.index in each.read_by]
        sizes = tuple(tuple(sorted(each.nbytes for each in some)) for some in (read, written))
        writers = {index for each in read for index in each.written_by} - {variant.index}
        if read and written:
            groups[sizes].append((variant, writers))
    return [
        [variant for variant, _ in group]
        for group in groups.values()
        if len(group) > 1 and not any(a.index in writers for a, _ in group for _, writers in group)
    ]


def _listing(report: ReportData, variant: Variant) -> dict[str, Any]:
    launch, kernel = variant.launch, variant.kernel
    costs = {(each.file, each.line): each for each in kernel.lines}
    total = sum(each.time_us for each in kernel.lines) or 1
    drawable = sorted((e for e in kernel.lines if e.accesses), key=lambda each: -each.time_us)
    drawn = {(each.file, each.line) for each in drawable[:_MAX_DRAWN_LINES]}
    faulty = {each.location for each in report.findings}
    rows: list[dict[str, Any]] = []
    previous = kernel.file, kernel.first_line - 1
    for file, line in _sites(report, kernel):
        row: dict[str, Any] = {
            "line": line,
            "file": file if file != previous[0] else None,
            "text": report.source_line(file, line),
            "apart": bool(rows) and previous != (file, line - 1),
            "faulty": f"{file}:{line}" in faulty,
            "cost": None,
        }
        if cost := costs.get((file, line)):
            row |= _cost(report, variant, cost, (file, line) in drawn)
            row["share"] = cost.time_us / total
        rows.append(row)
        previous = (file, line)
    return {
        "variant": variant,
        "summary": _TERMS.split(listings.launch_summary(launch, kernel)),
        "columns": listings.figure_names(report, launch),
        "rows": rows,
    }


def _sites(report: ReportData, kernel: KernelReport) -> list[tuple[str, int]]:
    """The kernel's own lines, and then those of the functions that it calls."""
    own = range(kernel.first_line, kernel.last_line + 1)
    sites = {(each.file, each.line) for each in kernel.lines}
    parts: list[KernelReport | FunctionReport] = [kernel, *kernel.functions]
    for part in parts:
        known = report.sources.get(part.file, {})
        sites.update((part.file, n) for n in known if part.first_line <= n <= part.last_line)
    return sorted(sites, key=lambda at: (at[0] != kernel.file, at[0], at[1] not in own, at[1]))


def _cost(report: ReportData, variant: Variant, line: LineReport, is_drawn: bool) -> dict[str, Any]:
    launch, accesses = variant.launch, line.accesses[: _MAX_DRAWN_ACCESSES * is_drawn]
    return {
        "cost": line,
        "figures": listings.line_figures(report, launch, line),
        "problems": [
            (each.kind, listings.problem_text(each, launch), each.matters(launch.duration_us))
            for each in line.problems
        ],
        "is_open": any(each.matters(launch.duration_us) for each in line.problems),
        "pictures": [drawings(each, variant.kernel) for each in accesses],
    }
