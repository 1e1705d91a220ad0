"""A report, or a comparison, as one page that needs no network."""

import heapq
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from html import escape

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from xpusim.configs.errors import suggest
from xpusim.configs.units import BANDWIDTH, format_size
from xpusim.memory.errors import InvalidArgument
from xpusim.reports import energy, wording, wording_pytorch, wording_system
from xpusim.reports.budgets import budget_text
from xpusim.reports.console import format_count, format_us
from xpusim.reports.overview import overview_of
from xpusim.reports.overview_wording import change_parts
from xpusim.reports.page import (
    charts,
    findings,
    hierarchy,
    memory_map,
    pytorch,
    roofline,
    sources,
    system,
    terms,
)
from xpusim.reports.schema import LaunchReport, LayerReport, ReportData

VIEWS = (
    "summary",
    "findings",
    "pytorch",
    "system",
    "source",
    "timeline",
    "memory",
    "roofline",
    "hierarchy",
    "model",
    "table",
)
_MAX_REMARKS = 20
_MAX_BLOCKS = 100
_MAX_SLOWEST = 3


@dataclass(frozen=True)
class Views:
    """Some views of a report, which a notebook shows."""

    html: str
    height: int = 640

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles and scripts apart from the notebook's.
        return (
            f'<iframe srcdoc="{escape(self.html)}" title="xpusim report" '
            f'style="width:100%;height:{self.height}px;border:0"></iframe>'
        )


@cache
def templates() -> Environment:
    environment = Environment(
        loader=PackageLoader(__name__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters.update(
        us=format_us,
        size=format_size,
        joules=energy.format_joules,
        watts=energy.format_watts,
        rate=BANDWIDTH.format,
        count=format_count,
        unprefixed=wording.unprefixed,
        kind=wording.bound_kind,
        budget=budget_text,
        breakable=_breakable,
        with_terms=terms.with_terms,
        explained=terms.explained,
        file_name=lambda path: re.split(r"[/\\]", path)[-1],
    )
    environment.globals.update(overview_of=overview_of, change_parts=change_parts, wording=wording)
    environment.globals.update(term=terms.term, glossary_data=terms.glossary_data)
    environment.globals.update(term_name=terms.term_name)
    return environment


def _breakable(name: str) -> Markup:
    """A long name may wrap after a slash."""
    return Markup("/<wbr>").join(name.split("/"))


def _slowest(report: ReportData) -> list[tuple[int, LayerReport | LaunchReport]]:
    """With their numbers. A model's are its layers, which its table also leads with."""
    rows: Iterable[tuple[int, LayerReport | LaunchReport]] = (
        enumerate(report.model.layers) if report.model else charts.distinct_launches(report)
    )
    return heapq.nlargest(_MAX_SLOWEST, rows, key=lambda row: row[1].duration_us)


def as_html(report: ReportData, views: Sequence[str] = ()) -> str:
    for name in set(views) - set(VIEWS):
        raise InvalidArgument(f"There is no view '{name}'. {suggest(name, VIEWS)}")
    assumed = wording_pytorch.remarks(report.pytorch) if report.pytorch else ()
    kernels = sources.kernels(report)
    shortage = report.shortage if not views or "memory" in views else None
    has = {
        "findings": report.findings or report.stopped_by,
        "source": kernels,
        "memory": report.buffers and report.latency_us,
        "model": report.model,
        "pytorch": report.pytorch,
        "system": report.system,
        **dict.fromkeys(["timeline", "roofline", "table"], report.launches),
    }
    shown = [name for name in views or VIEWS if has.get(name, True)]
    return (
        templates()
        .get_template("report.html")
        .render(
            report=report,
            views=shown,
            whole=not views,
            basis=wording.basis(report),
            slowest=_slowest(report),
            levels=memory_map.shown_levels(report),
            fullest_card=memory_map.fullest_card(report),
            remarks=[*assumed, *wording.remarks(report, _MAX_REMARKS)],
            torch_wording=wording_pytorch,
            torch_pictures=pytorch,
            system_pictures=system,
            energy_wording=energy,
            has_energy=bool(report.energy and report.energy.joules),
            system_wording=wording_system,
            links=wording_system.link_names(report),
            findings=findings.listed(report),
            kernels=kernels,
            rivals=sources.rivals(report),
            shortage_title=shortage and wording.shortage_title(shortage),
            shortage_blocks=shortage and shortage.largest_blocks(_MAX_BLOCKS),
            roofline=roofline.layout(report) if "roofline" in shown else None,
            most_points=roofline.MAX_POINTS,
            hierarchy=hierarchy.rows(report),
            limits=hierarchy.bounds(report),
            data=charts.data(report, shown),
        )
    )
