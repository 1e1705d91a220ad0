"""What changed between two reports."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from math import inf
from typing import Literal, NamedTuple, get_args

from xpusim.configs.units import format_size
from xpusim.reports import wording, wording_pytorch
from xpusim.reports.console import format_us
from xpusim.reports.energy import format_joules, format_watts
from xpusim.reports.schema import ReportData
from xpusim.reports.schema_pytorch import TorchReport
from xpusim.reports.wording_system import own_levels, worst_card
from xpusim.sim.trust import Basis

Unit = Literal["us", "bytes", "count", "joules", "watts"]
_SPELLINGS: dict[Unit, Callable[[float], str]] = {
    "us": format_us,
    "bytes": format_size,
    "count": "{:,.0f}".format,
    "joules": format_joules,
    "watts": format_watts,
}
_SUREST_FIRST: tuple[Basis, ...] = get_args(Basis)


class Side(NamedTuple):
    """One of the two reports. `range` is that of its latency, in words that name its `basis`."""

    title: str
    basis: Basis
    range: str


@dataclass(frozen=True)
class Change:
    """A figure in both reports; None where one lacks it. Only a `gated` one can regress."""

    name: str
    before: float | None
    after: float | None
    unit: Unit = "us"
    gated: bool = False
    remark: str = ""

    @property
    def difference(self) -> float:
        return round((self.after or 0) - (self.before or 0), 12 if self.unit == "joules" else 6)

    @property
    def ratio(self) -> float:
        """The relative growth."""
        return self.difference / self.before if self.before else inf if self.difference else 0.0

    @property
    def tone(self) -> Literal["worse", "better", ""]:
        """A level that only one of two devices has is neither, nor is more power or more cards."""
        if self.unit == "watts" or self.name == "cards":
            return ""
        if not self.difference or (self.unit == "bytes" and None in (self.before, self.after)):
            return ""
        return "worse" if self.difference > 0 else "better"

    def cells(self) -> list[str]:
        """Before, after, and the change."""
        if self.before is None or self.after is None:
            change = "added" if self.before is None else "removed"
        elif self.difference == 0:
            change = "same"
        elif self.unit == "count" or not self.before:
            change = f"{'+' if self.difference > 0 else '-'}{self._spelt(abs(self.difference))}"
        else:
            change = f"{self.ratio:+.{1 if abs(self.ratio) >= 0.001 else 3}%}"
        return [self._spelt(self.before), self._spelt(self.after), change]

    def _spelt(self, value: float | None) -> str:
        if value is None:
            return ""
        return _SPELLINGS[self.unit](value)


@dataclass(frozen=True)
class Comparison:
    """`layers` holds those that changed, the largest change first. `limit` is a share, as 0.05."""

    sides: tuple[Side, Side]
    totals: list[Change]
    layers: list[Change]
    unchanged: int
    by: str
    limit: float | None
    is_partial: bool
    # Of two PyTorch reports: how many steps each latency covers.
    steps: tuple[int, int] | None = None

    @property
    def fails(self) -> bool:
        return self.limit is not None and (self.is_partial or bool(self.regressions))

    @property
    def regressions(self) -> list[Change]:
        limit = inf if self.limit is None else self.limit
        return [each for each in self.totals if each.gated and each.ratio > limit + 1e-12]

    @property
    def caveat(self) -> str:
        return " ".join(filter(None, [self._unlike_steps, self._unlike_bases]))

    @property
    def _unlike_steps(self) -> str:
        if self.steps is None or self.steps[0] == self.steps[1]:
            return ""
        a, b = self.steps
        return (
            f"A's latency, traffic and launches are those of {a:,} step{'s' * (a != 1)} and B's "
            f"of {b:,}, so compare the steady step."
        )

    @property
    def _unlike_bases(self) -> str:
        a, b = (side.basis for side in self.sides)
        if a == b:
            return ""
        weaker = "A" if _least_sure([a, b]) == a else "B"
        return f"A's latency is {a} and B's is {b}, so the change is no surer than {weaker}'s."

    @property
    def verdict(self) -> str:
        if self.limit is None:
            return ""
        limit = f"{self.limit * 100:g}%"
        if self.is_partial:
            return "Cannot pass: an error stopped a run early, so its figures are partial."
        if not self.regressions:
            return f"No regression above {limit}."
        worse = ", ".join(f"{each.name} {each.cells()[2]}" for each in self.regressions)
        return f"Regression above {limit}: {worse}."


def compare(before: ReportData, after: ReportData, limit: float | None = None) -> Comparison:
    """Launches are matched by layer, or outside a model by name."""
    old, new = _by_layer(before), _by_layer(after)
    layers = []
    for name in old | new:
        a, b = old.get(name), new.get(name)
        remark = _remark(a, b) if a and b else ""
        layers.append(Change(name, a.time if a else None, b.time if b else None, remark=remark))
    changed = [each for each in layers if each.cells()[2] != "same" or each.remark]
    changed.sort(key=lambda each: -abs(each.difference))
    by = "Module" if before.pytorch or after.pytorch else "Launch"
    by = "Layer" if before.model or after.model else by
    totals = _totals(before, after)
    sides = (_side(before), _side(after))
    is_partial = bool(before.stopped_by or after.stopped_by)
    steps = (_steps(before), _steps(after)) if before.pytorch and after.pytorch else None
    unchanged = len(layers) - len(changed)
    return Comparison(sides, totals, changed, unchanged, by, limit, is_partial, steps)


def _steps(report: ReportData) -> int:
    return report.pytorch.steps if report.pytorch and not report.module else 1


def _side(report: ReportData) -> Side:
    stopped = "; an error stopped it early, so its figures are partial"
    low, high = map(format_us, report.latency_range_us)
    energy = f"; energy {report.energy.basis}" if report.energy else "; stored with no energy"
    return Side(
        report.title + stopped * bool(report.stopped_by),
        report.latency_basis,
        f"Latency {low} to {high} ({wording.basis(report)}){energy}",
    )


def _least_sure(bases: Iterable[Basis]) -> Basis:
    return max(bases, key=_SUREST_FIRST.index)


def _totals(before: ReportData, after: ReportData) -> list[Change]:
    """Moving bytes from global memory into L3 is no regression, so L3 is gated only in a sum.

    In a system, each figure of a memory is that of the card on which it is greatest.
    """
    reports = (before, after)
    rows = [Change("latency", before.latency_us, after.latency_us, gated=True)]
    if before.system or after.system:
        rows += _system_totals(before, after)
    levels = dict.fromkeys([*own_levels(before), *own_levels(after)])
    for what, key in (("traffic", "traffic_bytes"), ("peak", "peak_bytes")):
        for level in sorted(levels, key=lambda name: name != "gm"):
            a, b = (worst_card(r, level, key) for r in reports)
            rows.append(Change(f"{level} {what}", a, b, "bytes", gated=level == "gm"))
        if "l3" in levels:
            a, b = (_global_and_l3(r, key) for r in reports)
            rows.append(Change(f"gm + l3 {what}", a, b, "bytes", gated=True))
    if before.pytorch and after.pytorch:
        rows[1:1] = _pytorch_totals(before.pytorch, after.pytorch)
    if (old := before.energy) and (new := after.energy):  # an earlier release stored none
        rows.append(Change("energy", old.joules, new.joules, "joules", gated=True))
        rows.append(Change("mean power", old.watts, new.watts, "watts"))
    rows.append(Change("launches", len(before.launches), len(after.launches), "count"))
    rows.append(Change("findings", len(before.findings), len(after.findings), "count"))
    return rows


def _global_and_l3(report: ReportData, key: str) -> int:
    by_card: dict[str, int] = defaultdict(int)
    for name, level in report.memory.items():
        if (own := wording.unprefixed(name) if report.system else name) in ("gm", "l3"):
            by_card[name.removesuffix(own)] += getattr(level, key)
    return max(by_card.values(), default=0)


def _system_totals(before: ReportData, after: ReportData) -> Iterator[Change]:
    old, new = before.system, after.system
    yield Change("cards", old.cards if old else 1, new.cards if new else 1, "count")
    for name, key in (("communication", "communication_us"), ("not hidden", "exposed_us")):
        yield Change(name, getattr(old, key, 0.0), getattr(new, key, 0.0))


def _pytorch_totals(before: TorchReport, after: TorchReport) -> Iterator[Change]:
    """A step that only one of them has is no regression."""
    if before.steady_step or after.steady_step:
        for name, steps in (
            ("steady step", (before.steady_step, after.steady_step)),
            ("first step", (before.first_step, after.first_step)),
        ):
            a, b = (each.latency_us if each else None for each in steps)
            yield Change(name, a, b, gated=name == "steady step" and all(steps))
    old, new = before.memory, after.memory
    yield Change("allocated peak", old.allocated_peak_bytes, new.allocated_peak_bytes, "bytes")
    yield Change("reserved peak", old.reserved_peak_bytes, new.reserved_peak_bytes, "bytes", True)
    for role in old.split_bytes | new.split_bytes:
        sizes = old.split_bytes.get(role, 0), new.split_bytes.get(role, 0)
        if any(sizes):
            yield Change(f"of which {wording_pytorch.role(role)}", *sizes, "bytes")


class _Group:
    def __init__(self) -> None:
        self.time, self.launches, self.main_bytes = 0.0, 0, 0
        self.bounds: dict[str, float] = defaultdict(float)
        self.bases: set[Basis] = set()

    @property
    def bound_by(self) -> str:
        return max(self.bounds, key=self.bounds.__getitem__)


def _by_layer(report: ReportData) -> dict[str, _Group]:
    """A system's cards work at once, so each layer is that of the card on which it is slowest."""
    groups: dict[str, dict[int, _Group]] = defaultdict(lambda: defaultdict(_Group))
    named = wording.unprefixed if report.system else str
    for launch in report.launches:
        group = groups[launch.layer or launch.name][launch.card if report.system else 0]
        group.time += launch.duration_us
        group.launches += 1
        group.bases.add(launch.basis)
        group.bounds[named(launch.bound_by)] += launch.duration_us
        moved = (each for level, each in launch.traffic.items() if named(level) == "gm")
        group.main_bytes += sum(each.traffic_bytes for each in moved)
    return {name: max(own.values(), key=lambda each: each.time) for name, own in groups.items()}


def _remark(before: _Group, after: _Group) -> str:
    pairs = {
        "launches": (before.launches, after.launches),
        "bound by": (before.bound_by, after.bound_by),
        "basis": (_least_sure(before.bases), _least_sure(after.bases)),
        "gm": (format_size(before.main_bytes), format_size(after.main_bytes)),
    }
    return "; ".join(f"{name} {a} -> {b}" for name, (a, b) in pairs.items() if a != b)
