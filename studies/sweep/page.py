"""A sweep's charts and rows, as one page that needs no network."""

from collections.abc import Sequence

from plotly.offline import get_plotlyjs  # type: ignore[import-untyped]

from xpusim.reports.page import templates
from xpusim.studies.sweep import views
from xpusim.studies.sweep.charts import Charts
from xpusim.studies.sweep.fronts import trade_offs
from xpusim.studies.sweep.rows import Row

_MAX_ROWS = 1000


def as_html(
    title: str,
    rows: Sequence[Row],
    varied: Sequence[str],
    hardware: Sequence[str],
    verdict: str = "",
) -> str:
    charts = Charts(rows, varied)
    fronts = [charts.front(each) for each in trade_offs(rows, hardware)]
    headers, lines = views.cells(rows[:_MAX_ROWS], varied, wide=True)
    template = templates().get_template("sweep.html")
    return template.render(
        title=title,
        verdict=verdict,
        tally=views.tally(rows),
        ranges=views.ranges(rows),
        problems=views.problems(rows),
        fronts=fronts,
        curves=charts.curves(),
        caption="Every point" if len(rows) <= _MAX_ROWS else f"The first {_MAX_ROWS:,} points",
        headers=headers,
        lines=lines,
        plotly=get_plotlyjs() if fronts else "",
    )
