"""A comparison as its views read it: figures in two reports, and sentences on them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import inf
from typing import Literal, NamedTuple, TypeAlias, get_args

from xpusim.configs.units import format_size
from xpusim.reports.console import format_us
from xpusim.reports.energy import format_joules, format_watts
from xpusim.reports.schema_findings import FindingReport
from xpusim.sim.trust import Basis

Unit: TypeAlias = Literal["us", "bytes", "count", "rate", "joules", "watts"]
Better: TypeAlias = Literal["less", "more", "neither"]
Tone: TypeAlias = Literal["worse", "warning", "better", ""]
_SPELLINGS: dict[Unit, Callable[[float], str]] = {
    "us": format_us,
    "bytes": format_size,
    "count": "{:,.0f}".format,
    "rate": lambda rate: f"{rate:,.0f}/s" if rate >= 100 else f"{rate:.3g}/s",
    "joules": format_joules,
    "watts": format_watts,
}
_SUREST_FIRST: tuple[Basis, ...] = get_args(Basis)


class Side(NamedTuple):
    """One of the two reports. `range` is that of its latency, in words that name its `basis`."""

    title: str
    basis: Basis | None
    range: str


class Sentence(NamedTuple):
    text: str
    tone: Tone = ""


class Difference(NamedTuple):
    """Something that was asked of the two, and is not the same."""

    name: str
    before: str
    after: str


@dataclass(frozen=True)
class Change:
    """A figure in both reports; None where one lacks it. Only a `gated` one can regress."""

    name: str
    before: float | None
    after: float | None
    unit: Unit = "us"
    gated: bool = False
    remark: str = ""
    better: Better = "less"

    @property
    def difference(self) -> float:
        return round((self.after or 0) - (self.before or 0), 12 if self.unit == "joules" else 6)

    @property
    def ratio(self) -> float:
        """The relative growth."""
        return self.difference / self.before if self.before else inf if self.difference else 0.0

    @property
    def loss(self) -> float:
        """The relative change for the worse."""
        return -self.ratio if self.better == "more" else self.ratio

    @property
    def tone(self) -> Tone:
        """A level that only one of two devices has is neither better nor worse."""
        if self.better == "neither" or not self.difference:
            return ""
        if self.unit == "bytes" and None in (self.before, self.after):
            return ""
        return "worse" if self.loss > 0 else "better"

    def cells(self) -> tuple[str, str, str, str]:
        """Before, after, the difference, and the change as a share of before."""
        sign = "+" if self.difference > 0 else "-"
        difference = sign + self._spelt(abs(self.difference)) if self.difference else ""
        if self.before is None or self.after is None:
            change = "added" if self.before is None else "removed"
        elif self.difference == 0:
            change = "same"
        elif self.unit == "count" or not self.before:
            change = ""
        else:
            change = f"{self.ratio:+.{1 if abs(self.ratio) >= 0.001 else 3}%}"
        return self._spelt(self.before), self._spelt(self.after), difference, change

    def _spelt(self, value: float | None) -> str:
        return "" if value is None else _SPELLINGS[self.unit](value)


@dataclass(frozen=True)
class Comparison:
    """`layers` holds those that changed, the largest change first. `limit` is a share, as 0.05.

    An `obstacle` is why no limit can be met, whatever the figures.
    """

    sides: tuple[Side, Side]
    headline: list[Sentence]
    differences: list[Difference]
    totals: list[Change]
    layers: list[Change]
    unchanged: int
    by: str
    limit: float | None
    caveat: str = ""
    obstacle: str = ""
    new_findings: Sequence[FindingReport] = ()
    mended_findings: Sequence[FindingReport] = ()

    @property
    def fails(self) -> bool:
        return self.limit is not None and bool(self.obstacle or self.new_errors or self.regressions)

    @property
    def new_errors(self) -> int:
        return sum(each.severity == "error" for each in self.new_findings)

    @property
    def regressions(self) -> list[Change]:
        limit = inf if self.limit is None else self.limit
        return [each for each in self.totals if each.gated and each.loss > limit + 1e-12]

    @property
    def verdict(self) -> str:
        """Whether B is within the limit, if there is one."""
        if self.limit is None:
            return ""
        limit = f"{self.limit * 100:g}%"
        if self.obstacle:
            return f"Cannot pass: {self.obstacle}."
        failures = ["Cannot pass with new errors."] * bool(self.new_errors)
        if worse := [f"{c.name} {c.cells()[3] or c.cells()[2]}" for c in self.regressions]:
            failures.append(f"Regression above {limit}: {', '.join(worse)}.")
        return " ".join(failures) or f"No regression above {limit}."


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def changed_rows(rows: Iterable[Change]) -> list[Change]:
    """The largest difference first."""
    changed = (each for each in rows if each.cells()[3] != "same" or each.remark)
    return sorted(changed, key=lambda each: -abs(each.difference))


def differing(
    before: Mapping[str, str | None], after: Mapping[str, str | None]
) -> list[Difference]:
    """A setting that is None is not known, and one that is absent is left to the spec."""
    pairs = ((k, before.get(k, "default"), after.get(k, "default")) for k in {**before, **after})
    return [Difference(name, a, b) for name, a, b in pairs if a and b and a != b]


def pace(subject: str, time: Change) -> Sentence:
    """How a time of B's stands to A's."""
    a, b, difference, change = time.cells()
    if not time.difference:
        return Sentence(f"{subject} takes the same time: {b}.")
    amount = difference[1:] + f" ({change[1:]})" * bool(change)
    way = "longer" if time.difference > 0 else "less"
    return Sentence(f"{subject} takes {amount} {way}: {b} against A's {a}.", time.tone)


def output(noun: str, rate: Change) -> Sentence:
    """How B's throughput stands to A's."""
    a, b, _, change = (cell.removesuffix("/s") for cell in rate.cells())
    if not rate.difference:
        return Sentence(f"B gives the same {b} {noun} a second.")
    amount = f"{change[1:]} {'more' if rate.difference > 0 else 'fewer'} {noun} a second"
    return Sentence(f"B gives {amount}: {b} against A's {a}.", rate.tone)


def largest_mover(rows: Sequence[Change], overall: float) -> Iterator[Sentence]:
    """The row that does most to move the total, of rows in order of their differences."""
    if row := next((each for each in rows if each.difference * overall > 0), None):
        way = "loss" if overall > 0 else "saving"
        yield Sentence(f"The largest {way} is {row.cells()[2][1:]}, in {row.name}.")


def least_sure(bases: Iterable[Basis]) -> Basis:
    return max(bases, key=_SUREST_FIRST.index)


def unlike_bases(sides: tuple[Side, Side]) -> str:
    a, b = (side.basis for side in sides)
    if a == b or not (a and b):
        return ""
    weaker = "A" if least_sure([a, b]) == a else "B"
    return f"A's latency is {a} and B's is {b}, so the change is no surer than {weaker}'s."
