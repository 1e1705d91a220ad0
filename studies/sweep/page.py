"""A sweep's charts and rows, as one page that needs no network."""

from plotly.offline import get_plotlyjs  # type: ignore[import-untyped]

from xpusim.reports.page import templates
from xpusim.studies.sweep import wording
from xpusim.studies.sweep.charts import Charts
from xpusim.studies.sweep.columns import OVER_BEST, Column, columns_of
from xpusim.studies.sweep.fronts import fastest, number, trade_offs
from xpusim.studies.sweep.rows import OK, Row
from xpusim.studies.sweep.views import Summary

_MAX_ROWS = 1000


def as_html(title: str, summary: Summary) -> str:
    rows, shown = summary.rows, summary.first(_MAX_ROWS)
    charts = Charts(rows, summary.varied)
    fronts = [charts.front(each) for each in trade_offs(rows, summary.hardware)]
    columns = columns_of(shown, summary.varied, wide=True)
    messages = dict.fromkeys(row["message"] for row in shown if row["message"])
    notes = {message: place for place, message in enumerate(messages, 1)}
    best = next((row["throughput_per_s"] for row in fastest(rows)), None)
    lines = [
        {
            "cells": [(each.spell(row), _sort_value(each, row)) for each in columns],
            "is_best": row["status"] == OK and row["throughput_per_s"] == best,
        }
        for row in shown
    ]
    caption = f"The {_MAX_ROWS:,} points of highest throughput"
    template = templates().get_template("sweep.html")
    return template.render(
        title=title,
        summary=summary,
        precisions=wording.unlike_precisions(rows),
        tally=wording.tally(rows),
        ranges=wording.ranges(rows),
        problems=wording.problems(rows),
        fronts=fronts,
        curves=charts.curves(),
        caption=caption if len(shown) < len(rows) else "Every point",
        columns=columns,
        lines=lines,
        notes=notes,
        plotly=get_plotlyjs() if fronts else "",
    )


def _sort_value(column: Column, row: Row) -> float | None:
    """None for a cell that sorts as text."""
    if column.key == "latency_us" and row["status"] != OK:
        return None
    value = number(row[column.key]) if row[column.key] else None
    return 1 / value if value and column.title == OVER_BEST else value
