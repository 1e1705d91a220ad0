"""A sweep's results as its views read them, and in the terminal."""

from collections.abc import Sequence
from typing import NamedTuple

from rich.console import Group, RenderableType

from xpusim.reports.console import labelled, plain, table
from xpusim.studies.sweep import wording
from xpusim.studies.sweep.columns import OVER_BEST, columns_of
from xpusim.studies.sweep.rows import OK, Row

_MAX_ROWS = 24


class Summary(NamedTuple):
    """`hardware` names the varied keys of the spec. `verdict` says which point meets the limits."""

    rows: Sequence[Row]
    varied: Sequence[str]
    hardware: Sequence[str] = ()
    fixed: Sequence[str] = ()
    verdict: str = ""

    @property
    def opening(self) -> list[str]:
        return list(filter(None, [self.verdict, wording.best_point(self.rows, self.varied)]))

    @property
    def fixed_text(self) -> str:
        return f"Fixed for every point: {', '.join(self.fixed)}." * bool(self.fixed)

    def first(self, most: int) -> Sequence[Row]:
        """All the rows in their order, or if there are too many, those of highest throughput."""
        return self.rows if len(self.rows) <= most else sorted(self.rows, key=_rank)[:most]


def _rank(row: Row) -> tuple[bool, float]:
    return row["status"] != OK, -float(row["throughput_per_s"] or 0)


def in_terminal(summary: Summary) -> Group:
    rows, shown = summary.rows, summary.first(_MAX_ROWS)
    columns = columns_of(shown, summary.varied, wide=False)
    lead, *rest = summary.opening
    parts: list[RenderableType] = [plain(lead, "bold"), *map(plain, rest)]
    if precisions := wording.unlike_precisions(rows):
        parts.append(plain(precisions, "yellow"))
    parts += [plain(summary.fixed_text)] * bool(summary.fixed)
    headers = [">" * each.is_number + each.title for each in columns]
    parts += ["", table(headers, ([each.spell(row) for each in columns] for row in shown)), ""]
    ending = wording.tally(rows)
    if len(shown) < len(rows):
        ending += f" These are the {_MAX_ROWS} of highest throughput; --out has all."
    parts.append(plain(ending))
    parts += [plain(f'"{c.title}" {c.means}') for c in columns if c.title == OVER_BEST and c.means]
    parts += map(plain, wording.ranges(rows))
    notes = (("Note", each) for each in wording.notes(rows, summary.varied, summary.verdict))
    if messages := [*wording.problems(rows), *notes]:
        parts.append(labelled(messages))
    return Group(*parts)
