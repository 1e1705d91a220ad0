"""A tile kernel's cost, added up by source line."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from functools import partial
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import NamedTuple

from xpusim.reports.functions import called_functions
from xpusim.reports.line_problems import line_problems
from xpusim.reports.schema import AdviceReport, microseconds
from xpusim.reports.schema_kernel import AccessReport, KernelReport, LineReport, SpanReport
from xpusim.sim.costs.programs.mending import full_transfer_bytes
from xpusim.sim.pricing import PlacedTask
from xpusim.sim.programs import (
    Arithmetic,
    Instruction,
    OffChip,
    OnChip,
    Product,
    ProgramCosts,
    Programs,
    StepCost,
)
from xpusim.sim.timeline import Timeline
from xpusim.sim.trace import Launch

# A tile launch has up to hundreds of spans, and pictures of some kilobytes, so few keep them.
_DETAILED_LAUNCHES = 100
_NOUNS = {
    "uncoalesced": "uncoalesced access",
    "bank conflict": "bank conflict",
    "small DMA": "small DMAs",
}
_LONGEST_QUOTED_FUNCTION = 40


class Detail(NamedTuple):
    """What a launch's row keeps of its kernel, besides the figures."""

    spans: bool = False
    accesses: bool = False


def details(timeline: Timeline) -> dict[Launch, Detail]:
    """Spans for the longest launches, and accesses for the slowest launch of each variant."""
    tiled = [(launch, priced) for launch, priced, *_ in timeline.counted() if priced.cost.programs]
    tiled.sort(key=lambda each: -each[1].cost.seconds)
    variants: dict[str, dict[Hashable, Launch]] = defaultdict(dict)
    for launch, priced in tiled:
        if isinstance(work := priced.task.work, Programs):
            variants[priced.task.name].setdefault((work.source, work.grid, work.arguments), launch)
    by_turns = chain.from_iterable(zip_longest(*(each.values() for each in variants.values())))
    drawn = set(islice(filter(None, by_turns), _DETAILED_LAUNCHES))
    longest = {launch for launch, _ in tiled[:_DETAILED_LAUNCHES]}
    return {each: Detail(each in longest, each in drawn) for each in longest | drawn}


def quoted_lines(priced: PlacedTask) -> Iterator[tuple[str, int, int]]:
    """The file, first line and last line of each piece of source that a kernel's listing shows."""
    if isinstance(work := priced.task.work, Programs):
        sites = {step[:2] for step in work.steps}
        yield work.source[0], work.source[1].start, work.source[1].stop - 1
        yield from ((file, line, line) for file, line in sites)
        for each in called_functions(sites, work.source):
            is_short = each.last_line - each.first_line < _LONGEST_QUOTED_FUNCTION
            yield each.file, each.first_line, each.last_line if is_short else each.first_line


def line_advice(kernel: KernelReport | None, duration_us: float) -> list[AdviceReport]:
    """No tile kernel has been measured, mended or not."""
    advice = [
        AdviceReport(
            text=f"Mend the {_NOUNS[each.kind]} on line {line.line} of {Path(line.file).name}: "
            f"{each.remedy[0].lower()}{each.remedy[1:]}",
            saves_us=each.saves_us or 0,
            measured=False,
        )
        for line in (kernel.lines if kernel else ())
        for each in line.problems
        if each.matters(duration_us)
    ]
    return sorted(advice, key=lambda each: -each.saves_us)


def describe_kernel(priced: PlacedTask, detail: Detail) -> KernelReport | None:
    work, costs = priced.task.work, priced.cost.programs
    if not (costs and isinstance(work, Programs)):
        return None
    (file, lines), start = work.source, priced.cost.fixed_seconds
    kernel = KernelReport(
        file=file,
        first_line=lines.start,
        last_line=lines.stop - 1,
        programs=len(work.trace_of),
        sector_bytes=priced.spec.gm.line,
        overlap_us=microseconds(costs.overlap),
        lines=[],
        arguments=dict(work.arguments),
        full_transfer_bytes=full_transfer_bytes(priced.machine),
        spans=[
            SpanReport(
                track=span.track,
                name=_name(span.step),
                line=span.step.line,
                start_us=microseconds(start + span.start),
                duration_us=microseconds(span.end - span.start),
            )
            for span in costs.spans
            if detail.spans
        ],
    )
    return kernel.defer(
        lines=partial(_lines, priced, work, costs, detail),
        functions=lambda: called_functions((each.step[:2] for each in costs.steps), work.source),
    )


def _lines(
    priced: PlacedTask, work: Programs, costs: ProgramCosts, detail: Detail
) -> list[LineReport]:
    by_line: dict[tuple[str, int], list[StepCost]] = defaultdict(list)
    for each in costs.steps:
        by_line[each.step.file, each.step.line].append(each)
    rows = {site: _line(*site, by_line[site], priced.spec.gm.line) for site in sorted(by_line)}
    for site, problems in line_problems(priced, work, costs).items():
        rows[site].problems = problems
    for example in work.examples if detail.accesses else ():
        if row := rows.get((example.file, example.line)):
            tiling = example.tiling and example.tiling._asdict()
            row.accesses.append(AccessReport.model_validate(example._asdict() | {"tiling": tiling}))
    return list(rows.values())


def _name(step: Instruction) -> str:
    action = step.action
    if isinstance(action, OffChip):
        return f"{action.kind} {action.operand}"
    return (
        "dot"
        if isinstance(action, Product)
        else "on-chip"
        if isinstance(action, OnChip)
        else "arithmetic"
    )


def _line(file: str, line: int, steps: Sequence[StepCost], sector: int) -> LineReport:
    row = LineReport(file=file, line=line, time_us=microseconds(sum(s.seconds for s in steps)))
    wavefronts = ideal = 0
    asked = missed = 0.0
    for (_, _, action), count, _, _, to_memory in steps:
        row.steps += count
        if isinstance(action, Arithmetic):
            row.operations += count * action.operations
        elif isinstance(action, Product):
            row.operations += count * 2 * action.m * action.n * action.k
        elif isinstance(action, OnChip):
            wavefronts, ideal = wavefronts + count * action.wavefronts, ideal + count * action.ideal
        elif isinstance(action, OffChip):
            coalescing = action.coalescing
            row.used_bytes += count * coalescing.nbytes
            row.requests += count * coalescing.requests
            row.sectors += count * coalescing.sectors
            row.transfers += count * coalescing.runs
            asked, missed = asked + count * coalescing.distinct * sector, missed + to_memory
    if row.requests:
        row.sectors_per_request = round(row.sectors / row.requests, 3)
        row.coalescing = round(min(1, row.used_bytes / (row.sectors * sector)), 4)
        row.cache_hits = round(max(0, 1 - missed / asked), 4)
        row.transfer_bytes = round(row.used_bytes / row.transfers, 1)
    if ideal:
        row.bank_conflicts = round(wavefronts / ideal, 3)
    return row
