"""Rules on an answer's cost, which puzzles share. Each says what it measured, pass or fail."""

from collections.abc import Iterator

from xpusim.configs.units import format_size
from xpusim.puzzles.puzzle import Rule
from xpusim.reports import Report
from xpusim.reports.console import format_us
from xpusim.reports.schema_kernel import KernelReport, LineReport

_WARP = 32


def kernel_lines(report: Report) -> Iterator[tuple[KernelReport, LineReport]]:
    for launch in report.launches:
        if launch.kernel:
            yield from ((launch.kernel, line) for line in launch.kernel.lines)


def launches(most: int, advice: str) -> Rule:
    def judge(report: Report) -> tuple[bool, str]:
        count = len(report.launches)
        if count <= most:
            return True, f"{count} of at most {most}."
        return False, f"That takes {count:,} launches, and at most {most} may be used. {advice}"

    return Rule("launches", judge)


def programs(least: int, advice: str) -> Rule:
    """The widest launch has at least so many programs."""

    def judge(report: Report) -> tuple[bool, str]:
        count = max((each.kernel.programs for each in report.launches if each.kernel), default=0)
        if count >= least:
            return True, f"{count:,}, where at least {least:,} are needed."
        return False, f"The grid has only {count:,} of the {least:,} programs needed. {advice}"

    return Rule("programs", judge)


def traffic(needed: float, allowance: float, advice: str) -> Rule:
    """The bytes of the sectors that tile kernels ask for, whether or not a cache has them."""

    def judge(report: Report) -> tuple[bool, str]:
        asked = [(line.sectors * each.sector_bytes, line) for each, line in kernel_lines(report)]
        total, budget = sum(nbytes for nbytes, _ in asked), int(needed * allowance)
        if total <= budget:
            return True, f"{format_size(total)}, of a budget of {format_size(budget)}."
        most, line = max(asked, key=lambda pair: pair[0])
        return False, (
            f"Your loads and stores move {format_size(total)}, and the budget is "
            f"{format_size(budget)}. Line {line.line} moves most: {format_size(most)}. {advice}"
        )

    return Rule("traffic", judge)


def coalesced(advice: str, itemsize: int = 4) -> Rule:
    """Warps use the sectors that they fetch, and fetch whole runs of them.

    A tile that is only a sector wide wastes no byte, but leaves most of each warp idle, or sends
    it to many rows at once.
    """

    def judge(report: Report) -> tuple[bool, str]:
        lines = [line for _, line in kernel_lines(report) if line.requests]
        run = _WARP * itemsize
        for line in sorted(lines, key=lambda line: line.coalescing or 0):
            if (used := line.coalescing or 0) < 0.75:
                return False, (
                    f"Line {line.line} touches {line.sectors_per_request:.3g} sectors in a warp's "
                    f"request, and uses only {used:.0%} of their bytes. {advice}"
                )
        for line in lines:
            if (piece := line.transfer_bytes or 0) < 0.6 * run:
                return False, (
                    f"Line {line.line} touches memory in runs of {piece:.0f} bytes, but a warp's "
                    f"{_WARP} threads can take {run} bytes in one run. Make the tile {_WARP} "
                    "elements wide, or wider."
                )
        worst = min((line.coalescing or 0 for line in lines), default=1)
        return True, f"Every line uses at least {worst:.0%} of the bytes that it touches."

    return Rule("coalescing", judge)


def no_bank_conflicts(advice: str) -> Rule:
    def judge(report: Report) -> tuple[bool, str]:
        for _, line in kernel_lines(report):
            if (ways := line.bank_conflicts or 1) > 1.1:
                return False, f"Line {line.line} has a {ways:.3g}-way bank conflict. {advice}"
        return True, "No line has a conflict."

    return Rule("banks", judge)


def time(budget_us: float, advice: str) -> Rule:
    def judge(report: Report) -> tuple[bool, str]:
        taken, budget = format_us(report.latency_us), format_us(budget_us)
        if report.latency_us <= budget_us:
            return True, f"{taken}, of a budget of {budget}."
        return False, f"It takes {taken}, and the budget is {budget}. {advice}"

    return Rule("time", judge)
