"""A finished run, summarised and shown."""

from xpusim.reports.report import Report
from xpusim.reports.stored import load
from xpusim.reports.summary import summarize

__all__ = ["Report", "load", "summarize"]
