"""A tile kernel's cost, added up by source line."""

from collections import defaultdict
from collections.abc import Sequence

from xpusim.reports.schema import microseconds
from xpusim.reports.schema_kernel import KernelReport, LineReport, SpanReport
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


def describe_kernel(work: Programs, costs: ProgramCosts, sector: int, start: float) -> KernelReport:
    """`start` is the seconds from the launch's start to its first program's."""
    by_line: dict[tuple[str, int], list[StepCost]] = defaultdict(list)
    for each in costs.steps:
        by_line[each.step.file, each.step.line].append(each)
    file, lines = work.source
    return KernelReport(
        file=file,
        first_line=lines.start,
        last_line=lines.stop - 1,
        programs=len(work.trace_of),
        sector_bytes=sector,
        overlap_us=microseconds(costs.overlap),
        lines=[_line(*site, steps, sector) for site, steps in sorted(by_line.items())],
        spans=[
            SpanReport(
                track=span.track,
                name=_name(span.step),
                line=span.step.line,
                start_us=microseconds(start + span.start),
                duration_us=microseconds(span.end - span.start),
            )
            for span in costs.spans
        ],
    )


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
