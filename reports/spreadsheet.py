"""A report's launches as CSV."""

import csv
import io
import re

from xpusim.reports.console import inert
from xpusim.reports.schema import ReportData, Traffic

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def as_cell(value: object) -> object:
    """Text that a spreadsheet would run as a formula gains a quote, which keeps it text."""
    if not isinstance(value, str):
        return value
    text = inert(value, keep="\t\r\n")
    return f"'{text}" if text.lstrip(" ").startswith(_FORMULA_STARTS) else text


def as_cell_or_number(text: str) -> object:
    """Text that is a signed number stays a number."""
    return text if re.fullmatch(r"[-+][\d.]+([eE][-+]?\d+)?", text) else as_cell(text)


def launches_as_csv(report: ReportData) -> str:
    fields = ["name", "operator", "stream", "start_us", "duration_us", "cycles", "bound_by"]
    fields += ["layer"] * (report.model is not None or any(each.layer for each in report.launches))
    fields += ["step_phase", "location"] * (report.pytorch is not None)
    fields += ["card"] * (report.system is not None)
    stop = {"stopped_by": report.stopped_by} if report.stopped_by else {}
    traffic = [(level, key) for level in report.memory for key in Traffic.model_fields]
    energy = ["joules", "throttled_us"] * bool(report.energy)
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(
        [
            *fields,
            *(f"{level}_{key}" for level, key in traffic),
            *(f"{engine}_operations" for engine in report.operations),
            "device",
            "schema_version",
            *energy,
            *stop,
        ]
    )
    for launch in report.launches:
        row = [
            *(getattr(launch, field) for field in fields),
            *(getattr(launch.traffic.get(level), key, 0) for level, key in traffic),
            *(launch.operations.get(engine, 0) for engine in report.operations),
            report.device,
            report.schema_version,
            *(getattr(launch, field) for field in energy),
            *stop.values(),
        ]
        writer.writerow(map(as_cell, row))
    return text.getvalue()
