"""Limits on a run's latency, traffic and peak memory."""

from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

from xpusim.configs.errors import suggest
from xpusim.configs.units import DURATION, format_size, parse_size
from xpusim.memory.errors import InvalidArgument
from xpusim.reports.console import format_us
from xpusim.reports.schema import BudgetReport, Report

Sizes: TypeAlias = Mapping[str, int | str]


class Budgets(NamedTuple):
    """Traffic is bytes read plus bytes written."""

    latency_us: float | None
    traffic: dict[str, int]
    peak: dict[str, int]

    @classmethod
    def parse(cls, latency: str | None, traffic: Sizes | None, peak: Sizes | None) -> "Budgets":
        try:
            budgets = cls(
                None if latency is None else float(DURATION.parse(latency) * 10**6),
                *(
                    {k.lower(): parse_size(v) for k, v in (s or {}).items()}
                    for s in (traffic, peak)
                ),
            )
            if (
                min(budgets.latency_us or 0, *budgets.traffic.values(), *budgets.peak.values(), 0)
                < 0
            ):
                raise ValueError("it is negative")
        except ValueError as error:
            raise InvalidArgument(f"A budget is unclear: {error}") from None
        return budgets

    def check(self, report: Report) -> list[BudgetReport]:
        for level in {*self.traffic, *self.peak} - report.memory.keys():
            raise InvalidArgument(
                f"A budget is unclear: {report.device} has no '{level}'. "
                f"{suggest(level, report.memory)}"
            )
        memory = report.memory
        rows = [("latency", self.latency_us, report.latency_us)]
        rows += [
            (f"{k} traffic", limit, memory[k].traffic_bytes) for k, limit in self.traffic.items()
        ]
        rows += [(f"{k} peak", limit, memory[k].peak_bytes) for k, limit in self.peak.items()]
        return [
            BudgetReport(name=name, limit=limit, used=used, met=used <= limit)
            for name, limit, used in rows
            if limit is not None
        ]


def budget_text(budget: BudgetReport) -> str:
    if budget.name == "latency":
        used, limit = format_us(budget.used), format_us(budget.limit)
    else:
        used, limit = (
            f"{format_size(budget.used)} ({budget.used:,.0f} B)",
            format_size(budget.limit),
        )
    return f"{budget.name} is {used}, {'within' if budget.met else 'over'} {limit}"
