"""Predicted against measured figures, as one self-contained page."""

from collections.abc import Sequence
from html import escape

import plotly.graph_objects as go  # type: ignore[import-untyped]
from plotly.colors import qualitative  # type: ignore[import-untyped]
from plotly.subplots import make_subplots  # type: ignore[import-untyped]

from xpusim.studies.measurements import SHAPE_COLUMNS
from xpusim.studies.schemas import POWER_TABLES
from xpusim.studies.scores import Prediction, comparisons, scores


def plot_page(predictions: Sequence[Prediction]) -> str:
    scored = list(comparisons(predictions))
    totals = scores(predictions, by_device=False)
    titles = [f"{s.family}: mean error {s.mean:.1f}%, median {s.median:.1f}%" for s in totals]
    figure = make_subplots(
        rows=1, cols=max(1, len(totals)), subplot_titles=titles, horizontal_spacing=0.05
    )
    devices, in_legend = sorted({each.prediction.device for each in scored}), set[str]()
    for column, total in enumerate(totals, start=1):
        family = [each for each in scored if each.family == total.family]
        for index, device in enumerate(devices):
            if points := [each for each in family if each.prediction.device == device]:
                trace = go.Scatter(
                    x=[each.measured for each in points],
                    y=[each.predicted for each in points],
                    text=[_describe(each.prediction) for each in points],
                    name=escape(device, quote=False),
                    mode="markers",
                    marker={"size": 3, "opacity": 0.6, "color": qualitative.Dark24[index % 24]},
                    legendgroup=str(index),
                    legendrank=index,
                    showlegend=device not in in_legend,
                )
                figure.add_trace(trace, row=1, col=column)
                in_legend.add(device)
        ends = [extreme(each.measured for each in family) for extreme in (min, max)]
        exact = go.Scatter(
            x=ends, y=ends, mode="lines", line={"color": "black", "width": 1}, showlegend=False
        )
        figure.add_trace(exact, row=1, col=column)
        unit = _unit(total.family)
        figure.update_xaxes(title=f"measured ({unit})", col=column)
        if column == 1:
            figure.update_yaxes(title=f"predicted ({unit})", col=1)
    figure.update_xaxes(type="log", dtick=1)
    figure.update_yaxes(type="log", dtick=1)
    figure.update_annotations(font_size=13)
    legend = {"itemsizing": "constant", "orientation": "h", "y": -0.2}
    figure.update_layout(template="plotly_white", height=560, legend=legend, margin={"t": 50})
    return str(figure.to_html(div_id="validation", config={"displaylogo": False}))


def _unit(family: str) -> str:
    if family in POWER_TABLES or family.endswith("watts"):
        return "W"
    return "bytes" if family.startswith("peak_memory") else "ratio" if " by " in family else "µs"


def _describe(prediction: Prediction) -> str:
    row = prediction.row
    columns = ("source", "dtype", *SHAPE_COLUMNS[row.family], "bytes")
    if row.family == "power":
        columns += (*SHAPE_COLUMNS["quantised"], *SHAPE_COLUMNS["attention"])
    pairs = (f"{name}={row.text(name)}" for name in dict.fromkeys(columns) if row.text(name))
    return escape(" ".join(pairs), quote=False)
