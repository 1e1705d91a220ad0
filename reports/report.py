"""The report, with its ways to be shown. Each view is imported only when it is used."""

from typing import TYPE_CHECKING

from xpusim.reports.schema import ReportData

if TYPE_CHECKING:
    from xpusim.reports.page import Views


class Report(ReportData):
    """The cost of a run. `print` shows it as the command line does, and a notebook as the page.

    `latency_us` runs from the first launch to the last with inputs resident; uploads, downloads
    and one-off preparation are in `staging`.
    """

    def to_json(self) -> str:
        """What `--json` stores, and `reports.load` reads."""
        from xpusim.reports.json_text import as_json

        return as_json(self)

    def to_html(self) -> str:
        """One page, which needs no network."""
        return self.show().html

    def to_trace(self) -> str:
        """Trace Event JSON, for Perfetto."""
        from xpusim.reports.perfetto import as_trace

        return as_trace(self)

    def show(self, *views: str) -> "Views":
        """Some of the page's views, such as "timeline" and "roofline", for a notebook."""
        from xpusim.reports.page import Views, as_html

        return Views(as_html(self, views))

    def to_csv(self) -> str:
        """One row for each launch."""
        from xpusim.reports.spreadsheet import launches_as_csv

        return launches_as_csv(self)

    def __str__(self) -> str:
        from xpusim.reports.terminal import as_text

        return as_text(self)

    def _repr_html_(self) -> str:
        return self.show()._repr_html_()
