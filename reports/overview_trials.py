"""What every change that is tried on a trace has to hand."""

from collections.abc import Mapping
from dataclasses import dataclass

from xpusim.configs.units import format_size
from xpusim.reports.overview_waits import Diagnosis
from xpusim.reports.overview_wording import WORTH_SAYING
from xpusim.reports.schema import LaunchReport, ReportData, microseconds
from xpusim.reports.schema_overview import ChangeReport, Pricing
from xpusim.sim.costs.hardware import Engine
from xpusim.sim.machine import describe
from xpusim.sim.pricing import PlacedTask
from xpusim.sim.trace import Trace
from xpusim.sim.what_if import WhatIf


@dataclass(frozen=True)
class Trials:
    """`rows` has one of the report's rows for each task in the overview's scope."""

    report: ReportData
    trace: Trace
    what_if: WhatIf
    found: Diagnosis
    rows: Mapping[PlacedTask, LaunchReport]

    @property
    def engine(self) -> Engine:
        """The one that multiplies matrices."""
        machine = describe(self.trace.spec)
        return machine.matrix or machine.vector

    def summed(self, savings: Mapping[PlacedTask, float]) -> float:
        """The seconds that all the launches of these tasks would save, if none were hidden."""
        return sum(seconds * self.what_if.counts[each] for each, seconds in savings.items())

    def is_worth_trying(self, savings: Mapping[PlacedTask, float]) -> bool:
        return microseconds(self.summed(savings)) >= WORTH_SAYING * self.found.scope.latency_us

    def change(self, kind: str, text: str, seconds: float, **fields: str) -> ChangeReport:
        fields = {"priced_by": "estimate"} | fields
        return self.found.change(kind, text, microseconds(seconds), **fields)

    def with_l3(self, size: int, seconds: float, pricing: Pricing) -> ChangeReport:
        own, other = map(format_size, (self.report.memory["l3"].capacity_bytes, size))
        text = f"A card with {other} of on-chip L3 memory instead of {own}"
        option = f"--set l3.size={other.replace(' ', '')}"
        return self.change("l3", text, seconds, option=option, priced_by=pricing)
