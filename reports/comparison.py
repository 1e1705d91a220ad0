"""What changed between two reports of one kind."""

from xpusim.memory.errors import InvalidArgument
from xpusim.reports.changes import Comparison
from xpusim.reports.comparison_runs import compare_runs
from xpusim.reports.comparison_serving import compare_serving
from xpusim.reports.schema import ReportData
from xpusim.reports.schema_serving import ServingData


def compare(
    before: ReportData | ServingData, after: ReportData | ServingData, limit: float | None = None
) -> Comparison:
    """`limit` is the share, such as 0.05, by which B may be worse than A."""
    if isinstance(before, ReportData) and isinstance(after, ReportData):
        return compare_runs(before, after, limit)
    if isinstance(before, ServingData) and isinstance(after, ServingData):
        return compare_serving(before, after, limit)
    served, other = "AB" if isinstance(before, ServingData) else "BA"
    raise InvalidArgument(
        f"{served} is a language model's report and {other} is not, so they have no figures in "
        "common. Give two from `xpusim llm`, or two from the other commands."
    )
