"""The typed, range-checked fields that specs are made of."""

from collections.abc import Callable
from functools import lru_cache
from typing import Annotated

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, PlainSerializer

from xpusim.configs.numerals import is_point_grouped
from xpusim.configs.units import (
    BANDWIDTH,
    DURATION,
    ENERGY,
    FREQUENCY,
    POWER,
    SIZE,
    Quantity,
    parse_size,
)


class Section(BaseModel):
    """A table of a spec file."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


def _within(
    low: float, high: float, show: Callable[[float], str] = "{:g}".format
) -> AfterValidator:
    def check(value: float) -> float:
        if not low <= value <= high:
            shown = "a number this large" if abs(value) > 1e100 else show(value)
            raise ValueError(
                f"{shown} is impossible; it must lie between {show(low)} and {show(high)}"
            )
        return value

    return AfterValidator(check)


def _remembered(parse: Callable[[str], float]) -> BeforeValidator:
    """A sweep loads the same few quantities for every point."""
    cached = lru_cache(maxsize=256)(parse)
    return BeforeValidator(lambda value: cached(str(value)))


def _parsed(quantity: Quantity) -> BeforeValidator:
    return _remembered(lambda text: float(quantity.parse(text)))


def _written(quantity: Quantity) -> PlainSerializer:
    return PlainSerializer(lru_cache(maxsize=256)(lambda value: quantity.format(value, digits=15)))


@lru_cache(maxsize=256)
def _write_size(nbytes: int) -> str:
    """The shortest exact spelling, so that a dumped spec loads again unchanged."""
    unit = min(
        (unit for unit, scale in SIZE.units.items() if nbytes % scale == 0),
        key=lambda unit: nbytes // SIZE.units[unit],
    )
    return f"{nbytes // SIZE.units[unit]} {unit}"


def _not_a_flag(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("expected a number, not true or false")
    return value


def _not_grouped(value: object) -> object:
    if isinstance(value, str) and is_point_grouped(value.strip()):
        raise ValueError(f"'{value}' is ambiguous; write a whole number in digits alone")
    return value


def _power_of_two(value: int) -> int:
    if value & (value - 1):
        raise ValueError(f"{value} is impossible; it must be a power of two")
    return value


_NUMBER = BeforeValidator(_not_a_flag)

Size = Annotated[
    int, _remembered(parse_size), _within(0, 2**46, SIZE.format), PlainSerializer(_write_size)
]
PositiveSize = Annotated[Size, _within(1, 2**46, SIZE.format)]
Granule = Annotated[PositiveSize, AfterValidator(_power_of_two)]
Bandwidth = Annotated[
    float, _parsed(BANDWIDTH), _within(1e3, 1e18, BANDWIDTH.format), _written(BANDWIDTH)
]
Frequency = Annotated[
    float, _parsed(FREQUENCY), _within(1e6, 1e11, FREQUENCY.format), _written(FREQUENCY)
]
Duration = Annotated[float, _parsed(DURATION), _within(0, 1, DURATION.format), _written(DURATION)]
Power = Annotated[float, _parsed(POWER), _within(1, 1e6, POWER.format), _written(POWER)]
Draw = Annotated[float, _parsed(POWER), _within(0, 1e6, POWER.format), _written(POWER)]
Energy = Annotated[float, _parsed(ENERGY), _within(0, 1, ENERGY.format), _written(ENERGY)]
Count = Annotated[int, _NUMBER, BeforeValidator(_not_grouped), _within(1, 2**20)]
Rate = Annotated[float, _NUMBER, _within(0, 1e9)]
PositiveRate = Annotated[float, _NUMBER, _within(1e-3, 1e9)]
Fraction = Annotated[float, _NUMBER, _within(0.01, 1)]
Share = Annotated[float, _NUMBER, _within(0, 1)]
