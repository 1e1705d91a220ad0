"""Bars and plots, laid out in percentages for the macros in pictures.html."""

from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from math import floor, log10
from typing import Literal, NamedTuple, TypeAlias

from xpusim.configs.units import DURATION, format_size

# Those of page.css, and `idle` for what is empty.
Colour: TypeAlias = Literal[
    "compute",
    "memory",
    "communication",
    "latency",
    "scratch",
    "tensor",
    "weights",
    "warn",
    "bad",
    "text",
    "idle",
]
Point: TypeAlias = tuple[float, float]
_MOST_TICKS = 6


class Part(NamedTuple):
    """A piece of a bar. `term` is the glossary's word for it, where that is not its name."""

    name: str
    amount: float
    text: str
    colour: Colour
    term: str = ""


class Bar(NamedTuple):
    """A click on it selects its `launch`."""

    label: str
    parts: Sequence[Part]
    text: str
    launch: int | None = None

    @property
    def amount(self) -> float:
        return sum(part.amount for part in self.parts)


class Axis(NamedTuple):
    """It runs from 0 to `top`. Each tick is a percentage along it, and a label."""

    title: str
    top: float
    ticks: list[tuple[float, str]]

    def place(self, value: float) -> float:
        return round(100 * min(1, value / self.top), 2)


class Series(NamedTuple):
    name: str
    colour: Colour
    points: Sequence[Point]
    is_filled: bool = False


class Mark(NamedTuple):
    """A dot, whose `note` shows when it is pointed at or has the focus."""

    x: float
    y: float
    label: str
    note: str
    colour: Colour = "compute"
    is_named_below: bool = False


class Rule(NamedTuple):
    """A line across the plot at a value on one axis."""

    axis: Literal["x", "y"]
    value: float
    label: str
    colour: Colour = "bad"


class Band(NamedTuple):
    """A named stretch of the x axis."""

    start: float
    end: float
    label: str


class Plot(NamedTuple):
    x: Axis
    y: Axis
    series: Sequence[Series]
    marks: Sequence[Mark] = ()
    rules: Sequence[Rule] = ()
    bands: Sequence[Band] = ()

    def free_side(self) -> Literal["left", "right"]:
        """Where a level rule's label is clear of the highest mark's."""
        highest = max(self.marks, key=lambda mark: mark.y, default=None)
        return "right" if highest and highest.x <= self.x.top / 2 else "left"

    def path(self, series: Series) -> str:
        """For an SVG that is 100 wide and 100 high."""
        points = list(series.points)
        if series.is_filled and points:
            points = [(points[0][0], 0), *points, (points[-1][0], 0)]
        return " ".join(f"{self.x.place(x):g},{100 - self.y.place(y):g}" for x, y in points)


def brief_time(microseconds: float) -> str:
    return DURATION.format(microseconds * 1e-6, digits=3) if microseconds else "0"


def time_axis(title: str, top: float) -> Axis:
    return number_axis(title, top, brief_time, least_step=1e-3)


def number_axis(
    title: str, top: float, spell: Callable[[float], str] = "{:,g}".format, least_step: float = 1e-6
) -> Axis:
    wanted = max(top / _MOST_TICKS, least_step)
    decade = 10.0 ** floor(log10(wanted))
    step = next(decade * digit for digit in (1, 2, 5, 10) if decade * digit >= wanted)
    return _axis(title, top, step, spell)


def size_axis(title: str, top: float) -> Axis:
    return _axis(title, top, 2 ** int(top / _MOST_TICKS).bit_length(), format_size)


def _axis(title: str, top: float, step: float, spell: Callable[[float], str]) -> Axis:
    top = top or step
    values = (step * index for index in range(1, int(top / step) + 1))
    return Axis(title, top, [(0, "0"), *((round(100 * v / top, 2), spell(v)) for v in values)])


def stairs(points: Iterable[Point], end: float) -> list[Point]:
    """Each value holds until the next one's x, and the last until the `end`."""
    corners = []
    for (x, y), (until, _) in pairwise([*points, (end, 0)]):
        corners += [(x, y), (until, y)]
    return corners
