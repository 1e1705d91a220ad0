"""The trade-offs that a sweep's rows hold, and the Pareto front of each."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from xpusim.configs.units import BANDWIDTH, DURATION, FREQUENCY, POWER, SIZE
from xpusim.studies.sweep.rows import OK, Row

TITLES = {
    "latency_us": "latency (us)",
    "throughput_per_s": "throughput (a second)",
    "gm_peak_bytes": "peak global memory (bytes)",
    "watts": "rated power (W)",
}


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
            return float(str(parse(text)))
    return None


def trade_offs(rows: Sequence[Row], hardware: Sequence[str]) -> list[TradeOff]:
    """`hardware` names the varied keys of the spec, each of which is taken to be worth saving."""
    good = [row for row in rows if row["status"] == OK and row["throughput_per_s"]]
    batches = {round(float(r["latency_us"]) * float(r["throughput_per_s"]) / 1e6) for r in good}
    gain = "throughput_per_s" if len(batches) > 1 else "latency_us"
    costs = ["latency_us"] * (len(batches) > 1) + [*hardware, "price", "watts"]
    found = [each for cost in costs if (each := _trade_off(good, cost, gain, least=2))]
    return found or list(filter(None, [_trade_off(good, "gm_peak_bytes", gain, least=1)]))


def _trade_off(rows: Sequence[Row], cost: str, gain: str, least: int) -> TradeOff | None:
    costs = {text: number(text) for text in {row[cost] for row in rows}}
    if len(set(costs.values()) - {None}) < least:
        return None
    sign = 1 if gain == "latency_us" else -1
    ranked = [row for row in rows if costs[row[cost]] is not None]
    ranked.sort(key=lambda row: (costs[row[cost]], sign * float(row[gain])))
    front: list[Row] = []
    for row in ranked:
        if not front or sign * float(row[gain]) < sign * float(front[-1][gain]):
            front.append(row)
    return TradeOff(cost, gain, ranked, front)
