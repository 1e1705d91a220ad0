"""A report's opening sentences in the terminal."""

from rich.console import Group, RenderableType
from rich.table import Table

from xpusim.reports.console import plain
from xpusim.reports.overview_wording import change_sentence
from xpusim.reports.schema_overview import OverviewReport


def opening(overview: OverviewReport) -> RenderableType:
    """A paragraph, and under it a list of the changes."""
    paragraph = plain(" ".join(overview.sentences))
    changes = Table.grid(padding=(0, 1))
    changes.add_column(no_wrap=True)
    changes.add_column(overflow="fold")
    for change in overview.changes:
        changes.add_row("-", plain(change_sentence(change)))
    return Group(paragraph, changes) if overview.changes else paragraph
