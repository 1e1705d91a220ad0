"""The trade-offs that a sweep's rows hold, and the Pareto front of each."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from math import isfinite
from typing import NamedTuple

from xpusim.configs.units import BANDWIDTH, DURATION, FREQUENCY, POWER, SIZE
from xpusim.studies.sweep.rows import OK, Row


class TradeOff(NamedTuple):
    """Less `cost` is better; so is more throughput, or less latency, as `gain`."""

    cost: str
    gain: str
    rows: list[Row]
    front: list[Row]


def number(text: str) -> float | None:
    """A cell as a number in its base unit, if it is one."""
    parsers: list[Callable[[str], object]] = [float]
    parsers += [quantity.parse for quantity in (SIZE, BANDWIDTH, FREQUENCY, DURATION, POWER)]
    for parse in parsers:
        with suppress(ValueError):
            value = float(str(parse(text)))
            return value if isfinite(value) else None
    return None


def usable(rows: Sequence[Row]) -> list[Row]:
    """Those with figures to compare."""
    return [row for row in rows if row["status"] == OK and row["throughput_per_s"]]


def fastest(rows: Sequence[Row]) -> list[Row]:
    """Those with figures, from the highest throughput down."""
    return sorted(usable(rows), key=lambda row: -float(row["throughput_per_s"]))


def items_of(row: Row) -> int:
    """Its batch, or 1 for a job that has none."""
    return round(float(row["latency_us"]) * float(row["throughput_per_s"]) / 1e6)


def trade_offs(rows: Sequence[Row], hardware: Sequence[str]) -> list[TradeOff]:
    """`hardware` names the varied keys of the spec, each of which is taken to be worth saving."""
    good = usable(rows)
    batches = set(map(items_of, good))
    gain = "throughput_per_s" if len(batches) > 1 else "latency_us"
    costs = ["latency_us"] * (len(batches) > 1) + [*hardware, "price"]
    costs += ["watts"] * ("power" not in hardware)
    found = [each for cost in costs if (each := _trade_off(good, cost, gain, least=2))]
    found = found or list(filter(None, [_trade_off(good, "gm_peak_bytes", gain, least=1)]))
    # Where one point is both the fastest and the most frugal, there is nothing to trade.
    energy = _trade_off(good, "joules_per_item", gain, least=2)
    return [*found, energy] if energy and len({r[gain] for r in energy.front}) > 1 else found


def _trade_off(rows: Sequence[Row], cost: str, gain: str, least: int) -> TradeOff | None:
    costs = {text: number(text) for text in {row.get(cost, "") for row in rows}}
    if len(set(costs.values()) - {None}) < least:
        return None
    sign = 1 if gain == "latency_us" else -1

    def place(row: Row) -> tuple[float, float]:
        return costs[row[cost]] or 0, sign * float(row[gain])

    ranked = sorted((row for row in rows if costs[row[cost]] is not None), key=place)
    front = ranked[:1]
    for row in ranked[1:]:
        if place(row)[1] < place(front[-1])[1] or place(row) == place(front[-1]):
            front.append(row)
    return TradeOff(cost, gain, ranked, front)
