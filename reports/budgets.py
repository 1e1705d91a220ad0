"""Limits on a run's latency, energy, traffic and peak memory."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from decimal import Decimal
from typing import NamedTuple, TypeAlias

from xpusim.configs import DeviceSpec
from xpusim.configs.units import DURATION, ENERGY, format_size, parse_size
from xpusim.memory.errors import InvalidArgument
from xpusim.reports.console import format_us
from xpusim.reports.energy import format_joules
from xpusim.reports.quantities import LARGEST
from xpusim.reports.schema import BudgetReport, LevelReport, ReportData
from xpusim.reports.wording import unprefixed
from xpusim.sim.machine import describe

Sizes: TypeAlias = Mapping[str, int | str]


class Budgets(NamedTuple):
    """Traffic is bytes read plus bytes written."""

    latency_us: float | None
    traffic: dict[str, int]
    peak: dict[str, int]
    joules: float | None = None

    @classmethod
    def parse(
        cls,
        latency: str | None,
        traffic: Sizes | None,
        peak: Sizes | None,
        energy: str | None = None,
    ) -> "Budgets":
        return cls(
            None
            if latency is None
            else float(parse_limit("latency", latency, DURATION.parse) * 10**6),
            _sizes("traffic", traffic or {}),
            _sizes("peak", peak or {}),
            None if energy is None else float(parse_limit("energy", energy, ENERGY.parse)),
        )

    def require_levels(self, spec: DeviceSpec | None) -> None:
        """Before a run, refuse a level that its device lacks; with no spec, that all lack."""
        if spec is None:
            self._require(["gm", "l3", "l2", "llc"], "a device")
        else:
            self._require(describe(spec).levels, spec.name)

    def _require(self, levels: Collection[str], device: str) -> None:
        # A card's host is in its report only if it is used. A CPU, which has an llc, has no host.
        known = {*levels, *(() if {*levels} == {"gm", "llc"} else ("host_gm", "host_llc"))}
        for level in sorted({*self.traffic, *self.peak} - known):
            raise InvalidArgument(
                f"A budget is unclear: {device} has no level '{level}'. "
                f"Choose from: {', '.join(sorted(known))}."
            )

    def check(self, report: ReportData) -> list[BudgetReport]:
        self._require(report.memory, report.device)
        memory = defaultdict(lambda: LevelReport(capacity_bytes=0), report.memory)

        def worst(level: str, figure: str) -> int:
            """A budget holds for each card of a system."""
            names = [k for k in report.memory if report.system and unprefixed(k) == level]
            return max(int(getattr(memory[name], figure)) for name in names or [level])

        rows = [("latency", self.latency_us, report.latency_us)]
        if report.energy:
            rows.append(("energy", self.joules, report.energy.joules))
        elif self.joules is not None:
            raise InvalidArgument("This report was stored with no energy; make it again.")
        rows += [(f"{k} traffic", n, worst(k, "traffic_bytes")) for k, n in self.traffic.items()]
        rows += [(f"{k} peak", limit, worst(k, "peak_bytes")) for k, limit in self.peak.items()]
        return [
            BudgetReport(
                name=name, limit=limit, used=used, met=used <= limit and not report.stopped_by
            )
            for name, limit, used in rows
            if limit is not None
        ]


def _sizes(what: str, sizes: Sizes) -> dict[str, int]:
    limits = {k.lower(): int(parse_limit(f"{k} {what}", v, parse_size)) for k, v in sizes.items()}
    if len(limits) < len(sizes):
        raise InvalidArgument(f"A level has two budgets for its {what}; keep one.")
    return limits


def parse_limit(name: str, text: object, parse: Callable[[object], Decimal | int]) -> Decimal | int:
    try:
        limit = parse(text)
        if not 0 <= limit <= LARGEST // 10**6:
            raise ValueError(f"'{text}' is {'negative' if limit < 0 else 'impossibly large'}")
    except ValueError as error:
        raise InvalidArgument(f"The budget for {name} is unclear: {error}.") from None
    return limit


def budget_text(budget: BudgetReport) -> str:
    if not budget.met and budget.used <= budget.limit:
        return f"{budget.name} is unknown, as the run stopped early"
    if budget.name == "latency":
        used, limit = format_us(budget.used), format_us(budget.limit)
        if used == limit and not budget.met:
            used = f"{budget.used:,} us"
    elif budget.name == "energy":
        used, limit = format_joules(budget.used), format_joules(budget.limit)
        if used == limit and not budget.met:
            used, limit = (ENERGY.format(each, digits=9) for each in (budget.used, budget.limit))
    else:
        used, limit = (
            f"{format_size(budget.used)} ({budget.used:,.0f} B)",
            format_size(budget.limit),
        )
    return f"{budget.name} is {used}, {'within' if budget.met else 'over'} {limit}"


def over_budget(report: ReportData) -> list[str]:
    return [f"Over budget: {budget_text(each)}." for each in report.budgets if not each.met]
