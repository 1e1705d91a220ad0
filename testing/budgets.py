"""Asserting that a run stays within budgets for latency, traffic and peak memory."""

from collections.abc import Callable, Mapping

from xpusim.configs.errors import suggest
from xpusim.configs.units import DURATION, format_size, parse_size
from xpusim.devices import Context, InvalidArgument, Measurement
from xpusim.reports import Report, summarize
from xpusim.reports.schema import LevelReport

Sizes = Mapping[str, int | str]


def assert_budget(
    source: Context | Measurement | Report,
    *,
    latency: str | None = None,
    traffic: Sizes | None = None,
    peak: Sizes | None = None,
) -> None:
    """Fail on every budget exceeded: `latency="20us"`, `traffic={"gm": "2MiB"}`, `peak=...`.

    Traffic is bytes read plus bytes written.
    """
    __tracebackhide__ = True
    if latency is None and not traffic and not peak:
        raise InvalidArgument("assert_budget needs a latency, traffic or peak to check.")
    report = source if isinstance(source, Report) else summarize(source)
    try:
        over = [
            *_over_sizes(report, "traffic", traffic, lambda m: m.read_bytes + m.written_bytes),
            *_over_sizes(report, "peak", peak, lambda m: m.peak_bytes),
        ]
        if latency is not None and report.latency_us > float(DURATION.parse(latency) * 10**6):
            over.insert(0, f"latency is {DURATION.format(report.latency_us / 1e6)}, over {latency}")
    except ValueError as error:
        raise InvalidArgument(f"A budget is unclear: {error}") from None
    if over:
        raise AssertionError(f"Over budget on {report.device}: {'; '.join(over)}.\n\n{report}")


def _over_sizes(
    report: Report, what: str, budgets: Sizes | None, spent: Callable[[LevelReport], int]
) -> list[str]:
    over = []
    for level, budget in (budgets or {}).items():
        if level not in report.memory:
            raise ValueError(f"{report.device} has no '{level}'. {suggest(level, report.memory)}")
        used, limit = spent(report.memory[level]), parse_size(budget)
        if used > limit:
            over.append(
                f"{level} {what} is {format_size(used)} ({used:,} B), over {format_size(limit)}"
            )
    return over
