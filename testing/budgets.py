"""Asserting that a run stays within budgets for latency, energy, traffic and peak memory."""

from xpusim.devices import Context, InvalidArgument, Measurement
from xpusim.reports import Report, summarize
from xpusim.reports.budgets import Budgets, Sizes, budget_text


def assert_budget(
    source: Context | Measurement | Report,
    *,
    latency: str | None = None,
    traffic: Sizes | None = None,
    peak: Sizes | None = None,
    energy: str | None = None,
) -> None:
    """Fail on every budget exceeded: `latency="20us"`, `traffic={"gm": "2MiB"}`, `peak=...`.

    Traffic is bytes read plus bytes written. An energy is written as `"5mJ"`.
    """
    __tracebackhide__ = True
    if latency is None and energy is None and not traffic and not peak:
        raise InvalidArgument(
            "assert_budget needs an energy, or a latency, traffic or peak, to check."
        )
    report = source if isinstance(source, Report) else summarize(source)
    checked = Budgets.parse(latency, traffic, peak, energy).check(report)
    if over := [budget_text(budget) for budget in checked if not budget.met]:
        raise AssertionError(f"Over budget on {report.device}: {'; '.join(over)}.\n\n{report}")
