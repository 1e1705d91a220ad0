"""The part of a report that says what bounds the job, and what would help."""

from typing import Literal, TypeAlias

from xpusim.reports.deferred import Record
from xpusim.reports.quantities import Amount

Pricing: TypeAlias = Literal["estimate", "approximation", "bound"]


class ChangeReport(Record):
    """A change, and the time that it alone would save, which is `share` of the time in question.

    `option` is the option or the code that makes it. The saving is the `estimate` of the changed
    job, an `approximation` from this job's launches, or a `bound` that it cannot exceed.
    `of` says what the time is of, where that is not the whole job.
    """

    kind: str
    text: str
    option: str = ""
    saves_us: Amount
    share: Amount
    priced_by: Pricing
    of: str = ""
    caveat: str = ""


class OverviewReport(Record):
    """A report's opening: its `sentences`, and then one for each of the `changes`, best first.

    `waits_us` divides the latency, or a PyTorch program's step, by what it is spent on.
    """

    sentences: list[str]
    waits_us: dict[str, Amount] = {}
    changes: list[ChangeReport] = []
