"""A sweep's curves and Pareto fronts, as figures for Plotly."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from html import escape
from itertools import groupby
from math import ceil, floor, log10
from typing import Any, NamedTuple, TypeAlias, TypeVar

from xpusim.configs.units import format_size
from xpusim.reports.console import format_count, format_us
from xpusim.reports.energy import format_joules
from xpusim.studies.sweep.columns import trust
from xpusim.studies.sweep.fronts import TradeOff, number, usable
from xpusim.studies.sweep.rows import Row

T = TypeVar("T")
Json: TypeAlias = dict[str, Any]

_COLOURS = ("#3b7ddd", "#e07b12", "#1a9c85", "#9166d6", "#d6455d", "#8a8f2a", "#c85ab4", "#7d8896")
_DASHES = ("solid", "dash", "dot")
_MAX_CURVES, _MAX_DOTS, _MAX_NAMED = len(_COLOURS), 3000, 12
# Figures further apart than this ratio get a logarithmic axis.
_LOG_SPAN = 20


class _Measure(NamedTuple):
    name: str
    spell: Callable[[float], str]
    unit: str = ""


_MEASURES = {
    "latency_us": _Measure("latency", format_us),
    "throughput_per_s": _Measure(
        "throughput", lambda value: format_count(value).replace(" ", ""), " (per second)"
    ),
    "gm_peak_bytes": _Measure("peak global memory", format_size),
    "watts": _Measure("power limit", "{:g} W".format),
    "joules_per_item": _Measure("energy for each item", format_joules),
    "price": _Measure("price", "{:,.12g}".format),
}


class Charts:
    def __init__(self, rows: Sequence[Row], varied: Sequence[str]) -> None:
        self._rows = usable(rows)
        devices = dict.fromkeys(row["device"] for row in self._rows)
        self._colours = {device: _COLOURS[i % len(_COLOURS)] for i, device in enumerate(devices)}
        self._keys = ["device", *varied]

    def curves(self) -> list[Json]:
        keys = _differing(self._rows, self._keys[1:]) or ["device"] * bool(self._rows)
        wanted = [(key, figure) for key in keys for figure in ("latency_us", "throughput_per_s")]
        if all(row.get("joules_per_item") for row in self._rows):
            wanted += [(key, "joules_per_item") for key in keys]
        return [self._curves(key, figure) for key, figure in wanted]

    def front(self, trade: TradeOff) -> Json:
        """Points on the front are numbered, and `names` says what each number is."""
        cost, gain = trade.cost, trade.gain
        places = [list(tied) for _, tied in groupby(trade.front, lambda row: row[gain])]
        named = _thinned(places, _MAX_NAMED)
        line = {"mode": "lines", "line": {"color": "#8a93a0", "shape": "hv"}, "hoverinfo": "skip"}
        traces = [self._trace(trade.front, cost, gain) | line | {"name": "Pareto front"}]
        dots = _thinned(trade.rows, _MAX_DOTS)
        for device, colour in self._colours.items():
            if own := [row for row in dots if row["device"] == device]:
                marker = {"color": colour, "size": 7 if len(dots) > 30 else 11, "opacity": 0.75}
                style = {"name": _text(device), "mode": "markers", "marker": marker}
                traces.append(self._trace(own, cost, gain) | style)
        firsts = [tied[0] for tied in named]
        badges = {
            "mode": "markers+text",
            "text": [str(n) for n in range(1, len(firsts) + 1)],
            "textfont": {"color": "#fff", "size": 11},
            "marker": {"color": [self._colours[row["device"]] for row in firsts], "size": 18},
            "showlegend": False,
            "cliponaxis": False,
        }
        traces.append(self._trace(firsts, cost, gain) | badges)
        keys = _differing(self._rows, self._keys) or ["device"]
        names = [
            (
                _label(first, keys) + (f" (+{len(rest):,} equal)" if rest else ""),
                ", ".join(_spelt(first, key) for key in (cost, gain) if key in _MEASURES),
                " or ".join(dict.fromkeys(map(trust, (first, *rest)))),
            )
            for first, *rest in named
        ]
        notes = [f"{len(named)} of {len(places):,} are numbered."] * (len(named) < len(places))
        present = {row["device"] for row in trade.rows}
        if absent := [device for device in self._colours if device not in present]:
            notes.append(f"Left out, with no {_name(cost)}: {', '.join(absent)}.")
        return {
            "title": f"Pareto front: {_name(gain)} against {_name(cost)}",
            "note": " ".join(notes),
            "names": names,
            "data": traces,
            "layout": {"xaxis": _axis(cost, trade.rows), "yaxis": _axis(gain, trade.rows)},
        }

    def _curves(self, key: str, figure: str) -> Json:
        rows = sorted((row for row in self._rows if row[key]), key=lambda r: number(r[key]) or 0)
        others = _differing(rows, [each for each in self._keys if each != key])
        series: dict[str, list[Row]] = defaultdict(list)
        for row in rows:
            series[_label(row, others)].append(row)
        kept = _readable(series)
        devices = list(dict.fromkeys(series[name][0]["device"] for name in kept))
        traces = []
        for index, name in enumerate(kept):
            own = series[name]
            device = own[0]["device"]
            line = {"color": self._colours[device]}
            if len(devices) < len(kept):
                dash = _DASHES[devices.index(device) % len(_DASHES)]
                line = {"color": _COLOURS[index], "dash": dash}
            style = {
                "name": _text(name),
                "showlegend": bool(name),
                "mode": "lines+markers",
                "line": line,
            }
            if key == "device":
                marker = {"color": [self._colours[row[key]] for row in own], "size": 12}
                style |= {"mode": "markers", "marker": marker}
            traces.append(self._trace(own, key, figure) | style)
        shown = [row for name in kept for row in series[name]]
        note = f"{len(kept)} of {len(series):,} curves, the best among them."
        return {
            "title": f"{_name(figure).capitalize()} by {key}",
            "note": note * (len(kept) < len(series)),
            "names": [],
            "data": traces,
            "layout": {"xaxis": _axis(key, shown), "yaxis": _axis(figure, shown)},
        }

    def _trace(self, rows: Sequence[Row], x: str, y: str) -> Json:
        figures = [key for key in (x, y) if key in _MEASURES]
        return {
            "x": [float(row[x]) if x in _MEASURES else _text(row[x]) for row in rows],
            "y": [float(row[y]) for row in rows],
            "hovertext": [
                f"{_text(_label(row, self._keys))}<br>{', '.join(_spelt(row, k) for k in figures)}"
                f"<br>latency {trust(row)}"
                for row in rows
            ],
            "hoverinfo": "text",
        }


def _readable(series: dict[str, list[Row]]) -> list[str]:
    """A spread of the curves, with those of the highest throughput and the lowest latency."""
    if len(series) <= _MAX_CURVES:
        return list(series)
    quickest = min(series, key=lambda name: min(float(r["latency_us"]) for r in series[name]))
    ranked = sorted(series, key=lambda n: -max(float(r["throughput_per_s"]) for r in series[n]))
    kept = {quickest, *_thinned(ranked, _MAX_CURVES - 1)}
    return [name for name in series if name in kept]


def _thinned(items: Sequence[T], most: int) -> list[T]:
    """Evenly, so that the first and the last stay."""
    step = max(1, (len(items) - 1) / (most - 1))
    return [items[round(i * step)] for i in range(min(len(items), most))]


def _differing(rows: Sequence[Row], keys: Sequence[str]) -> list[str]:
    return [key for key in keys if len({row[key] for row in rows} - {""}) > 1]


def _text(value: str) -> str:
    """Plotly reads tags and entities in a label."""
    return escape(value, quote=False)


def _label(row: Row, keys: Sequence[str]) -> str:
    return ", ".join(row[k] if k == "device" else f"{k} {row[k]}" for k in keys if row[k])


def _name(key: str) -> str:
    return _MEASURES[key].name if key in _MEASURES else key


def _spelt(row: Row, key: str) -> str:
    return _MEASURES[key].spell(float(row[key])) + "/s" * (key == "throughput_per_s")


def _axis(key: str, rows: Sequence[Row]) -> Json:
    """A varied key has a place for each value, as it was typed. A figure's ticks have units."""
    if key not in _MEASURES:
        given = sorted(dict.fromkeys(row[key] for row in rows), key=lambda text: number(text) or 0)
        places = [_text(each) for each in given]
        return {"title": {"text": _text(key)}, "type": "category", "categoryarray": places}
    name, spell, unit = _MEASURES[key]
    values = [float(row[key]) for row in rows]
    low, high = min(values), max(values) or 1
    if low > 0 and high > _LOG_SPAN * low:
        ticks = _round_numbers(key, low / 10, high * 10, (1, 3) if high < 1000 * low else (1,))
        scale: Json = {"type": "log"}
    else:
        step = next(
            each for each in _round_numbers(key, high / 6, high, (1, 2, 5)) if each >= high / 6
        )
        ticks, scale = [step * i for i in range(8)], {"type": "linear", "rangemode": "tozero"}
    return scale | {
        "title": {"text": name + unit},
        "tickvals": ticks,
        "ticktext": [spell(tick) if tick else "0" for tick in ticks],
    }


def _round_numbers(key: str, low: float, high: float, digits: Sequence[int]) -> list[float]:
    """Rising, from below `low` to above `high`."""
    if key.endswith("_bytes"):
        base, digits = 8, (1, 2, 4)[: len(digits)]
    else:
        base = 10
    first, last = (log10(each) / log10(base) for each in (low, high))
    return [d * float(base) ** p for p in range(floor(first), ceil(last) + 1) for d in digits]
