"""A finished run, summarised and shown."""

from xpusim.reports.schema import Report
from xpusim.reports.summary import summarize

__all__ = ["Report", "summarize"]
