"""A report in the terminal."""

import io
from collections import Counter
from collections.abc import Iterator

from rich.console import Console, Group, RenderableType

from xpusim.configs.groups import name_ranks
from xpusim.configs.units import format_size
from xpusim.reports import energy, wording, wording_pytorch, wording_system
from xpusim.reports import terminal_terms as terms
from xpusim.reports.budgets import budget_text
from xpusim.reports.console import format_us, labelled, plain, table
from xpusim.reports.overview import overview_of
from xpusim.reports.schema import LaunchReport, ReportData, ShortageReport
from xpusim.reports.terminal_findings import findings
from xpusim.reports.terminal_kernel import explained_advice, kernel_sections
from xpusim.reports.terminal_model import model_headline, model_sections
from xpusim.reports.terminal_overview import opening
from xpusim.reports.terminal_pytorch import pytorch_sections

_MAX_LAUNCHES = 20
_MAX_REMARKS = 10
_MAX_BLOCKS = 24


def render(report: ReportData, explain: bool = False) -> Group:
    parts: list[RenderableType] = []
    for section in _sections(report, explain):
        parts += [section, ""]
    return Group(*parts[:-1])


def as_text(report: ReportData) -> str:
    text = io.StringIO()
    Console(file=text, width=80, color_system=None, force_jupyter=False).print(render(report))
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def _sections(report: ReportData, explain: bool) -> Iterator[RenderableType]:
    yield plain(report.title, "bold")
    yield opening(overview_of(report))
    yield labelled(_headline(report))
    shown = wording_system.own_levels(report)
    yield table(
        ["Memory", ">Peak", ">Capacity", ">Read", ">Written", "What it is"],
        [
            [
                name,
                *map(format_size, (m.peak_bytes, m.capacity_bytes, m.read_bytes, m.written_bytes)),
                terms.meaning(name),
            ]
            for name, m in report.memory.items()
            if name in shown
        ],
    )
    if (system := report.system) and (system.communication_us or len(system.simulated) > 1):
        yield table(wording_system.CARD_COLUMNS, wording_system.card_rows(system))
        if links := wording_system.link_rows(report, system):
            yield table(wording_system.LINK_COLUMNS, links)
    if report.model:
        yield from model_sections(report, report.model)
    elif report.launches and not (report.pytorch and report.pytorch.steps):
        yield _launches(report.launches)
    if report.pytorch:
        yield from pytorch_sections(report, report.pytorch)
    yield from kernel_sections(report, explain)
    if explain:
        yield from map(_explanation, _longest(report.launches))
    if remarks := list(wording.remarks(report, _MAX_REMARKS, explained_advice(report))):
        yield labelled(remarks)
    if report.shortage:
        yield _memory_map(report.shortage)
    yield from findings(report)


def _headline(report: ReportData) -> Iterator[tuple[str, object]]:
    if report.stopped_by:
        yield (
            "Partial",
            plain("The run stopped early; every figure is up to that point.", "bold red"),
        )
    low, high = map(format_us, report.latency_range_us)
    yield "Latency", f"{format_us(report.latency_us)}, {report.cycles:,} cycles"
    if report.latency_us:
        yield "Range", f"{low} to {high} ({wording.basis(report)})"
    if report.energy:
        yield from energy.headline(report.energy, report.latency_us, report.system)
    for budget in report.budgets:
        yield "Budget", plain(budget_text(budget), "" if budget.met else "bold red")
    if report.precision != "native":
        yield "Precision", report.precision
    if report.model:
        yield from model_headline(report, report.model)
    if report.pytorch:
        yield from wording_pytorch.headline(report, report.pytorch)
    if report.system:
        yield from wording_system.headline(report, report.system)
    if report.host_us:
        yield (
            "Host",
            f"{report.host}: busy for {format_us(report.host_us)}, partly while the device works",
        )
    if staging := [f"{phase} {format_us(us)}" for phase, us in report.staging_us.items() if us]:
        yield "Staging", f"{', '.join(staging)} (not in the latency)"
    operations = Counter[str]()
    for engine, count in report.operations.items():
        operations[wording.unprefixed(engine) if report.system else engine] += count
    if operations:
        yield (
            "Operations",
            ", ".join(f"{n:,} on {terms.engine(name)}" for name, n in operations.items()),
        )
    if report.findings:
        counts = Counter(finding.severity for finding in report.findings)
        yield (
            "Findings",
            ", ".join(f"{n} {severity}{'s' * (n > 1)}" for severity, n in counts.items()),
        )
    for name, tensor in list(report.outputs.items())[:_MAX_REMARKS]:
        layout = (
            f" {tensor.layout}"
            if len(tensor.shape) >= 4 and not (report.model or report.module)
            else ""
        )
        yield "Output", f"{name}: {tensor.dtype}{tensor.shape}{layout}"
    if len(report.outputs) > _MAX_REMARKS:
        yield "Output", f"{len(report.outputs) - _MAX_REMARKS:,} more"


def _memory_map(shortage: ShortageReport) -> RenderableType:
    blocks = shortage.largest_blocks(_MAX_BLOCKS)
    rows = [
        [format_size(b.offset), format_size(b.nbytes), b.name or plain("(free)", "dim")]
        for b in blocks
    ]
    parts: list[RenderableType] = [
        plain(f"Memory map of {wording.shortage_title(shortage)}", "bold"),
        table([">Offset", ">Size", "Holds"], rows),
    ]
    if len(blocks) < len(shortage.blocks):
        parts.append(
            plain(f"The largest {len(blocks)} of {len(shortage.blocks):,}; --json has all.")
        )
    return Group(*parts)


def _longest(launches: list[LaunchReport]) -> list[LaunchReport]:
    longest = sorted(launches, key=lambda launch: -launch.duration_us)[:_MAX_LAUNCHES]
    return sorted(longest, key=lambda launch: launch.start_us)


def _explanation(launch: LaunchReport) -> RenderableType:
    name = f"{launch.layer}, {launch.name}" if launch.layer else launch.name
    details = wording.explanation(launch)
    if advice := [wording.advice_text(a.text, a.saves_us, a.measured) for a in launch.advice]:
        details["advice"] = " ".join(advice)
    if launch.step_phase:
        details["phase"] = wording_pytorch.role(launch.step_phase)
        details["at"] = wording_pytorch.short(launch.location)
    return Group(
        plain(f"{name}: {format_us(launch.duration_us)}, bound by {launch.bound_by}", "bold"),
        labelled((f"  {label}", text) for label, text in details.items()),
    )


def _launches(launches: list[LaunchReport]) -> RenderableType:
    several, listed = any(launch.card for launch in launches), launches
    # Launches that only differ in their card share a row.
    cards: dict[int, list[int]] = {}
    if several:
        alike: dict[object, list[LaunchReport]] = {}
        for each in launches:
            key = each.name, round(each.start_us, 3), round(each.duration_us, 3)
            alike.setdefault(key, []).append(each)
        listed = [first for first, *_ in alike.values()]
        cards = {id(own[0]): sorted({each.card for each in own}) for own in alike.values()}
    longest = _longest(listed)
    tiled = any(launch.plan.get("tile") for launch in longest)
    rows = table(
        [
            "Launch",
            *["Card"] * several,
            ">Start",
            ">Time",
            ">Cycles",
            "Bound by",
            *["Tile"] * tiled,
        ],
        [
            [
                launch.name,
                *([name_ranks(cards[id(launch)])] if several else []),
                format_us(launch.start_us),
                format_us(launch.duration_us),
                f"{launch.cycles:,}",
                wording.unprefixed(launch.bound_by),
                *[str(launch.plan.get("tile", "")).partition("/")[0]] * tiled,
            ]
            for launch in longest
        ],
    )
    legend = terms.bounds_legend(wording.unprefixed(each.bound_by) for each in longest)
    if len(listed) <= _MAX_LAUNCHES:
        return Group(rows, legend)
    more = plain(f"The longest {_MAX_LAUNCHES} of {len(listed):,}; --csv has all.")
    return Group(rows, more, legend)
