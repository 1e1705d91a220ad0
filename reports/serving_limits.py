"""Limits on the times that a language model's requests wait."""

from typing import NamedTuple

from xpusim.configs.units import DURATION
from xpusim.reports.budgets import parse_limit
from xpusim.reports.schema import BudgetReport
from xpusim.reports.schema_serving import ServingData


class Limits(NamedTuple):
    """In microseconds."""

    ttft: float | None = None
    tpot: float | None = None
    latency: float | None = None

    @classmethod
    def parse(cls, *texts: object) -> "Limits":
        return cls(
            *(
                float(parse_limit(name, text, DURATION.parse) * 10**6) if text else None
                for name, text in zip(cls._fields, texts, strict=True)
            )
        )

    def given(self) -> dict[str, float]:
        return {name: limit for name, limit in self._asdict().items() if limit is not None}

    def check(self, report: ServingData) -> list[BudgetReport]:
        """Under a rate, each is held against the 99th percentile, and fails if the queue grows."""
        found, keeps_up = [], not (report.queue and report.queue.is_overloaded)
        for name, limit in self.given().items():
            if (used := getattr(report, f"{name}_us")) is None:
                continue
            if report.load.mode == "rate":
                name, used = f"p99 {name}", report.percentiles[name].p99_us
            met = keeps_up and used <= limit
            found.append(BudgetReport(name=name, limit=limit, used=used, met=met))
        return found
