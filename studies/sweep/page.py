"""A sweep's curves and Pareto fronts, as one page that needs no network."""

from collections import defaultdict
from collections.abc import Sequence
from html import escape
from typing import Any

from plotly.offline import get_plotlyjs  # type: ignore[import-untyped]

from xpusim.reports.page import templates
from xpusim.studies.sweep import views
from xpusim.studies.sweep.fronts import TITLES, TradeOff, number, trade_offs
from xpusim.studies.sweep.rows import OK, Row

_COLOURS = ("#3b7ddd", "#e07b12", "#1a9c85", "#9166d6", "#d6455d", "#8a8f2a", "#c85ab4", "#7d8896")
_DASHES = ("solid", "dash", "dot", "dashdot", "longdash")
_MAX_CURVES, _MAX_DOTS, _MAX_ROWS = 16, 3000, 1000


def as_html(title: str, rows: Sequence[Row], varied: Sequence[str], hardware: Sequence[str]) -> str:
    good = [row for row in rows if row["status"] == OK and row["throughput_per_s"]]
    devices = dict.fromkeys(row["device"] for row in rows)
    colours = {device: _COLOURS[i % len(_COLOURS)] for i, device in enumerate(devices)}
    keys = [key for key in varied if len({row[key] for row in good} - {""}) > 1] or ["device"]
    fronts = trade_offs(rows, hardware)
    best = {id(row): row for each in fronts for row in each.front}
    return (
        templates()
        .get_template("sweep.html")
        .render(
            title=title,
            tally=views.tally(rows),
            problems=views.problems(rows),
            fronts=[_front(each, varied, colours) for each in fronts],
            curves=[
                _curves(good, key, figure, varied, colours)
                for key in (keys if good else ())
                for figure in ("latency_us", "throughput_per_s")
            ],
            tables={
                "On a front": views.cells(list(best.values())[:_MAX_ROWS], varied, wide=True),
                "Every point"
                if len(rows) <= _MAX_ROWS
                else f"The first {_MAX_ROWS:,} points": views.cells(
                    rows[:_MAX_ROWS], varied, wide=True
                ),
            },
            plotly=get_plotlyjs(),
        )
    )


def _text(value: str) -> str:
    """Plotly reads tags and entities in a label."""
    return escape(value, quote=False)


def _label(row: Row, keys: Sequence[str]) -> str:
    return _text(", ".join(row[k] if k == "device" else f"{k} {row[k]}" for k in keys if row[k]))


def _axis(key: str, rows: Sequence[Row], measured: bool) -> dict[str, Any]:
    """A varied key has a place for each value, as it was typed."""
    axis: dict[str, Any] = {"title": {"text": _text(TITLES.get(key, key))}, "automargin": True}
    if not measured:
        given = sorted(dict.fromkeys(row[key] for row in rows), key=lambda text: number(text) or 0)
        return axis | {"type": "category", "categoryarray": [_text(each) for each in given if each]}
    values = [float(row[key]) for row in rows]
    if min(values) > 0 and max(values) > 30 * min(values):
        return axis | {"type": "log", "dtick": 1, "exponentformat": "SI"}
    return axis | {"rangemode": "tozero", "exponentformat": "SI"}


def _curves(
    rows: Sequence[Row], key: str, figure: str, varied: Sequence[str], colours: dict[str, str]
) -> dict[str, Any]:
    others = [each for each in ("device", *varied) if each != key]
    series: dict[str, list[Row]] = defaultdict(list)
    for row in sorted((row for row in rows if row[key]), key=lambda row: number(row[key]) or 0):
        series[_label(row, others)].append(row)
    # Too many to read are thinned evenly, so that the fastest and the slowest stay.
    step = max(1, (len(series) - 1) / (_MAX_CURVES - 1))
    names = [list(series)[round(i * step)] for i in range(min(len(series), _MAX_CURVES))]
    drawn: dict[str, int] = defaultdict(int)
    traces = []
    for index, name in enumerate(names):
        own = series[name]
        colour = colours[own[0]["device"]] if len(colours) > 1 else _COLOURS[index % len(_COLOURS)]
        drawn[colour] += 1
        traces.append(
            {
                "name": name,
                "x": [_text(row[key]) for row in own],
                "y": [float(row[figure]) for row in own],
                "mode": "markers" if key == "device" else "lines+markers",
                "line": {"color": colour, "dash": _DASHES[(drawn[colour] - 1) % len(_DASHES)]},
            }
        )
    shown = [row for name in names for row in series[name]]
    note = f"{len(names)} of {len(series):,} curves" if len(names) < len(series) else ""
    axes = {"xaxis": _axis(key, shown, False), "yaxis": _axis(figure, shown, True)}
    title = f"{TITLES[figure].partition(' ')[0].title()} by {key}"
    return {"title": title, "note": note, "data": traces, "layout": axes}


def _front(trade: TradeOff, varied: Sequence[str], colours: dict[str, str]) -> dict[str, Any]:
    measured = trade.cost not in varied

    def placed(rows: Sequence[Row]) -> dict[str, Any]:
        return {
            "x": [float(r[trade.cost]) if measured else _text(r[trade.cost]) for r in rows],
            "y": [float(row[trade.gain]) for row in rows],
            "text": [_label(row, ["device", *varied]) for row in rows],
            "hoverinfo": "text+x+y",
        }

    dots = [*trade.rows[:: 1 + len(trade.rows) // _MAX_DOTS], *trade.front]
    line = {"name": "Pareto front", "mode": "lines", "line": {"color": "#8a93a0", "shape": "hv"}}
    traces = [placed(trade.front) | line | {"hoverinfo": "skip"}]
    for device, colour in colours.items():
        if own := [row for row in dots if row["device"] == device]:
            sizes = [6] * len(own)
            best = sum(row["device"] == device for row in trade.front)
            sizes[len(own) - best :] = [11] * best
            marker = {"color": colour, "size": sizes, "line": {"width": 0}}
            traces.append(
                placed(own) | {"name": _text(device), "mode": "markers", "marker": marker}
            )
    axes = {
        "xaxis": _axis(trade.cost, trade.rows, measured),
        "yaxis": _axis(trade.gain, trade.rows, True),
    }
    gain, cost = (TITLES.get(key, key).partition(" (")[0] for key in (trade.gain, trade.cost))
    return {
        "title": f"Pareto front: {gain} against {cost}",
        "note": "",
        "data": traces,
        "layout": axes,
    }
