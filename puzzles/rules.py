"""Rules on an answer's cost, which puzzles share. Each says what it measured, pass or fail."""

from collections.abc import Iterator

from xpusim.configs import DeviceSpec, GPUSpec, XPUSpec, load_spec
from xpusim.configs.specs import Clusters, Multiprocessors
from xpusim.configs.units import format_size
from xpusim.puzzles.puzzle import Rule
from xpusim.reports import Report
from xpusim.reports.console import format_us
from xpusim.reports.schema_kernel import KernelReport, LineReport

_WARP = 32
_MANY_LAUNCHES = 4
_LARGER_TILES = "Each trip to memory has its wait, so make fewer, with larger and unbroken tiles."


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
            used, piece = line.coalescing or 0, line.transfer_bytes or 0
            if 2 * itemsize <= piece < 0.6 * run:
                return False, (
                    f"Line {line.line} touches memory in runs of {piece:.0f} bytes, but a warp's "
                    f"{_WARP} threads can take {run} bytes in one run. Make the tile {_WARP} "
                    "elements wide, or wider."
                )
            if used < 0.75 or piece < 0.6 * run:
                return False, (
                    f"Line {line.line} touches {line.sectors_per_request:.3g} sectors in a warp's "
                    f"request, and uses only {used:.0%} of their bytes. {advice}"
                )
        worst = min((line.coalescing or 0 for line in lines), default=1)
        return True, f"The worst line uses {worst:.0%} of the bytes that it touches."

    return Rule("coalescing", judge)


def no_bank_conflicts(advice: str) -> Rule:
    def judge(report: Report) -> tuple[bool, str]:
        for _, line in kernel_lines(report):
            if (ways := line.bank_conflicts or 1) > 1.1:
                return False, f"Line {line.line} has a {ways:.3g}-way bank conflict. {advice}"
        return True, "No line has a conflict."

    return Rule("banks", judge)


def no_scratch(operand_bytes: int, advice: str) -> Rule:
    """No more of global memory is in use than the operands need, but for their alignment."""

    def judge(report: Report) -> tuple[bool, str]:
        spare = report.memory["gm"].peak_bytes - operand_bytes
        if spare <= operand_bytes / 20:
            return True, "No scratch in global memory."
        return (
            False,
            f"Your answer takes {format_size(spare)} of scratch in global memory. {advice}",
        )

    return Rule("memory", judge)


def time(budget_us: float, advice: str = "") -> Rule:
    def judge(report: Report) -> tuple[bool, str]:
        taken, budget = format_us(report.latency_us), format_us(budget_us)
        if report.latency_us <= budget_us:
            return True, f"{taken}, of a budget of {budget}."
        return False, f"It takes {taken}, and the budget is {budget}. {_time_sink(report, advice)}"

    return Rule("time", judge)


def _time_sink(report: Report, advice: str) -> str:
    longest = max(report.launches, key=lambda each: each.duration_us)
    if longest.duration_us < report.latency_us / _MANY_LAUNCHES:
        return f"It makes {len(report.launches):,} launches, and each takes time to start."
    if not (kernel := longest.kernel) or not kernel.lines:
        return advice or f"The longest launch is {longest.name}."
    units = _units(load_spec(report.device))
    line = max(kernel.lines, key=lambda each: each.time_us)
    slowest = f"The slowest line of {longest.name} is line {line.line}."
    if kernel.programs >= units.count / 2:
        return f"{slowest} {advice or _LARGER_TILES}"
    noun = "clusters" if isinstance(units, Clusters) else "SMs"
    return (
        f"{slowest} Its grid keeps only {kernel.programs} of the card's {units.count} {noun} busy, "
        "so spread the work over more programs."
    )


def _units(spec: DeviceSpec) -> Multiprocessors | Clusters:
    assert isinstance(spec, GPUSpec | XPUSpec)
    return spec.sm if isinstance(spec, GPUSpec) else spec.cluster


def allowed_us(
    device: str,
    nbytes: float,
    operations: float = 0,
    *,
    launches: int = 1,
    waits: int = 8,
    slack: float = 2,
) -> float:
    """A budget from the device's spec. Each launch may start, and make `waits` trips to memory one
    after another. The bytes and the float32 operations may take `slack` times their least time.
    """
    spec = load_spec(device)
    units = _units(spec)
    peak = 2 * units.count * units.macs_per_cycle.float32 * spec.clock
    fixed = launches * (spec.launch.start + waits * spec.gm.latency)
    least = nbytes / (spec.gm.bandwidth * spec.gm.efficiency) + operations / peak
    return (fixed + slack * least) * 1e6
