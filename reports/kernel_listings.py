"""Which launches of tile kernels a report lists, and how their lines read in any view."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

from xpusim.configs.units import format_size
from xpusim.reports.access_pictures import counted
from xpusim.reports.console import format_us
from xpusim.reports.schema import LaunchReport, ReportData
from xpusim.reports.schema_kernel import FunctionReport, KernelReport, LineReport, ProblemReport

_COLUMNS = {"uncoalesced": ("Sectors", "Used"), "bank conflict": ("Banks",), "small DMA": ("DMA",)}


@dataclass
class Variant:
    """The slowest of a kernel's launches with one grid and one set of arguments.

    `label` has the arguments that tell it from the kernel's other variants, and `speed_up` is
    over the slowest of those.
    """

    index: int
    launch: LaunchReport
    kernel: KernelReport
    launches: int = 1
    label: str = ""
    speed_up: float = 1

    @property
    def title(self) -> str:
        return f"{self.launch.name}({self.label})" if self.label else self.launch.name


class Figure(NamedTuple):
    """A line's value in one column. It `is_bad` if it is wasteful, and may also cost much."""

    text: str
    is_bad: bool = False
    matters: bool = False


def kernel_variants(report: ReportData) -> list[list[Variant]]:
    """For each kernel, its variants, both in the order of their first launches."""
    kernels: dict[Hashable, dict[Hashable, Variant]] = defaultdict(dict)
    for index, launch in enumerate(report.launches):
        if kernel := launch.kernel:
            variants = kernels[kernel.file, kernel.first_line, launch.name]
            made = Variant(index, launch, kernel)
            known = variants.setdefault(tuple(_settings(made).items()), made)
            known.launches += known is not made
            if _precedence(made) > _precedence(known):
                known.index, known.launch, known.kernel = index, launch, kernel
    return [_compared(list(each.values())) for each in kernels.values()]


def listed(kernels: list[list[Variant]], most: int) -> list[Variant]:
    """Each kernel's slowest variant, then its fastest, then the rest, as far as there is room."""
    ranked: list[tuple[int, Variant]] = []
    for variants in kernels:
        slowest, *rest = sorted(variants, key=lambda each: -each.launch.duration_us)
        ranked += enumerate([slowest, *rest[-1:], *rest[:-1]])
    ranked.sort(key=lambda pair: (pair[0], -pair[1].launch.duration_us))
    chosen = {variant.index for _, variant in ranked[:most]}
    return [each for variants in kernels for each in variants if each.index in chosen]


def _precedence(variant: Variant) -> tuple[bool, float]:
    """The launch that kept its accesses is the slowest, but for others that shared the device."""
    return any(line.accesses for line in variant.kernel.lines), variant.launch.duration_us


def _settings(variant: Variant) -> dict[str, str]:
    plan = variant.launch.plan
    threads = {} if variant.kernel.arguments else {"threads": str(plan.get("threads"))}
    return {**variant.kernel.arguments, **threads, "grid": str(plan.get("grid"))}


def _compared(variants: list[Variant]) -> list[Variant]:
    settings = list(map(_settings, variants))
    names = [name for name in settings[0] if len({each.get(name) for each in settings}) > 1]
    given = [name for name in names if name != "grid"]
    if len({tuple(map(each.get, given)) for each in settings}) == len(settings):
        names = given
    slowest = max(each.launch.duration_us for each in variants)
    for variant, own in zip(variants, settings, strict=True):
        variant.label = ", ".join(f"{name}={own.get(name)}" for name in names)
        variant.speed_up = slowest / variant.launch.duration_us if variant.launch.duration_us else 1
    return variants


def function_of(kernel: KernelReport, file: str, line: int) -> FunctionReport | None:
    """The innermost called function that holds the line."""
    around = (f for f in kernel.functions if f.file == file and f.first_line <= line <= f.last_line)
    return max(around, key=lambda each: each.first_line, default=None)


def launch_summary(launch: LaunchReport, kernel: KernelReport) -> str:
    plan = launch.plan
    parts = [f"{counted(kernel.programs, 'program')} in {counted(int(plan['waves']), 'wave')}"]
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


def figure_names(report: ReportData, launch: LaunchReport) -> list[str]:
    """Only a warp's request has a textbook count of sectors."""
    if "occupancy" in launch.plan:
        return ["Sectors", "Used", "Hits", "Banks"]
    return ["DMA"] if "l3" in report.memory else ["Used", "Hits"]


def line_figures(report: ReportData, launch: LaunchReport, line: LineReport) -> list[Figure]:
    def shown(value: float | None, form: str, unit: str = "") -> str:
        return "" if value is None else f"{value:{form}}{unit}"

    texts = {
        "DMA": shown(line.transfer_bytes, ",.0f", " B"),
        "Sectors": shown(line.sectors_per_request, ".3g"),
        "Used": shown(line.coalescing, ".0%"),
        "Hits": shown(line.cache_hits, ".0%"),
        "Banks": "ok" if line.bank_conflicts == 1 else shown(line.bank_conflicts, ".3g", "-way"),
    }
    bad = {n: p.matters(launch.duration_us) for p in line.problems for n in _COLUMNS[p.kind]}
    return [Figure(texts[n], n in bad, bad.get(n, False)) for n in figure_names(report, launch)]


def problem_text(problem: ProblemReport, launch: LaunchReport) -> str:
    text = f"{problem.why} {problem.remedy}."
    if problem.saves_us is None:
        return text
    share = problem.saves_us / (launch.duration_us or 1)
    if share < 0.005:
        return f"{text} By itself that would save next to nothing here."
    return f"{text} That would save about {format_us(problem.saves_us)}, {share:.0%} of the launch."
