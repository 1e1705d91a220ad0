"""The columns in which the terminal and the page show a sweep's rows."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from xpusim.configs.units import DURATION, format_size
from xpusim.reports.console import format_us
from xpusim.reports.energy import format_joules, format_watts
from xpusim.studies.sweep.fronts import fastest
from xpusim.studies.sweep.rows import OK, Row

OVER_BEST = "Over best"


class Column(NamedTuple):
    """It sorts by a row's `key`. `term` is the glossary's word for it, and `means` is ours."""

    title: str
    key: str
    spell: Callable[[Row], str]
    is_number: bool = False
    term: str = ""
    means: str = ""


def figure(number: float) -> str:
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"


def multiples(row: Row) -> tuple[float, float] | None:
    """The ends of a point's range over its latency, if it takes any time."""
    if not (latency := float(row["latency_us"] or 0)):
        return None
    return float(row["latency_low_us"]) / latency, float(row["latency_high_us"]) / latency


def trust(row: Row) -> str:
    """A point's range, as multiples of its latency, and its basis."""
    ends = multiples(row)
    return (f"{ends[0]:.2g}x-{ends[1]:.2g}x " if ends else "") + row["latency_basis"]


def columns_of(rows: Sequence[Row], varied: Sequence[str], wide: bool) -> list[Column]:
    """Those that some row fills. Unless they may be `wide`, only the few that a terminal fits."""
    is_serving = any(row.get("ttft_us") for row in rows)
    point = [_text("Device", "device"), *(_text(key, key) for key in varied)]
    point.append(Column("Latency", "latency_us", _latency, True, "latency"))
    if wide or not is_serving:  # the closing lines give the ranges too
        point.append(Column("Range", "latency_basis", trust, term="range"))
    rate = "Tokens/s" if is_serving else "Per second"
    item = "token" if is_serving else "item"
    speeds = [
        _number("TTFT", "ttft_us", _time, "TTFT"),
        _number("TPOT", "tpot_us", _time, "TPOT"),
        _number(rate, "throughput_per_s", figure, "throughput"),
    ]
    per_price = _number("Per price", "throughput_per_price", figure)._replace(
        means="is the throughput divided by the price."
    )
    per_watt = _number("Per watt", "throughput_per_watt", figure)._replace(
        means="is the throughput divided by the power limit."
    )
    energy = _number(f"Per {item}", "joules_per_item", format_joules)._replace(
        means=f"is the energy that one {item} takes."
    )
    peak = _number("gm peak", "gm_peak_bytes", format_size, "gm")

    def filled(*columns: Column) -> list[Column]:
        return [each for each in columns if any(row.get(each.key) for row in rows)]

    over_best = _over_best(rows, item)
    if wide:
        types = _text("Products in", "product_types")._replace(
            means="is the number type of the matrix products and convolutions."
        )
        power = _number("Mean power", "mean_watts", format_watts)
        basis = _text("Energy basis", "energy_basis")._replace(term="basis")
        rest = filled(*speeds, *over_best, peak, per_watt, per_price, energy, power, basis)
        return [*point, *filled(types, _text("Note", "message")), *rest]
    if is_serving:
        return [*point, *filled(*speeds)]
    return [*point, speeds[-1], *filled(per_price, *over_best, peak)[:1], *filled(energy)]


def _over_best(rows: Sequence[Row], item: str) -> list[Column]:
    if not (ranked := fastest(rows)):
        return []
    best = float(ranked[0]["throughput_per_s"])

    def spell(rate: float) -> str:
        return "best" if rate == best else f"{best / rate - 1:+,.1%}"

    means = f"is how much longer a point takes for each {item} than the one of highest throughput."
    return [_number(OVER_BEST, "throughput_per_s", spell)._replace(means=means)]


def _text(title: str, key: str) -> Column:
    return Column(title, key, lambda row: row[key])


def _number(title: str, key: str, spell: Callable[[float], str], term: str = "") -> Column:
    return Column(title, key, lambda row: row[key] and spell(float(row[key])), True, term)


def _latency(row: Row) -> str:
    return format_us(float(row["latency_us"])) if row["status"] == OK else row["status"]


def _time(microseconds: float) -> str:
    return DURATION.format(microseconds * 1e-6, digits=3)
