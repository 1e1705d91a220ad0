"""Accounting for the measurements that a score or a fit leaves out."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from xpusim.memory.errors import InvalidArgument
from xpusim.studies.measurements import Row, Table, csv_files
from xpusim.studies.pytorch.runs import unknown_sources
from xpusim.studies.schemas import POWER_TABLES, SERVING_TABLES
from xpusim.studies.validation import Unpredicted

_MOST_REASONS = 12
_DESCRIPTIONS = ("devices.csv", "llm_models.csv")


def require_something_to_score(tables: Sequence[Table]) -> None:
    """Refuse a table that has latencies, none of which can be read."""
    require_readable_latencies([t for t in tables if not any(row.measured() for row in t.rows)])


def require_readable_latencies(tables: Sequence[Table]) -> None:
    for row in (row for table in tables for row in table.rows):
        if row.measurement_problem:
            raise InvalidArgument(row.measurement_problem)


def fittable(tables: Sequence[Table]) -> tuple[list[Table], str]:
    """The tables without their rows of work that no fit takes, and a note of those."""

    def reason(row: Row) -> str:
        if row.family == "host_copy":
            return "Host copies are not fitted; set the spec's link keys from their rates."
        if row.family == "collective":
            return "Collectives are not fitted; set the links' rates in a system's spec."
        if row.family in SERVING_TABLES:
            return "A spec is fitted to kernels, not to a language model's runs."
        if row.family in POWER_TABLES:
            return "Power is not fitted; set the spec's energy keys from its readings."
        if row.family == "attention":
            return "Attention's coefficients belong to its libraries, and are not in a spec."
        if row.family == "quantised":
            return "Quantised products' coefficients belong to their libraries, not to a spec."
        return row.obstacle

    left_out = [Unpredicted(row, reason(row)) for t in tables for row in t.rows if reason(row)]
    kept = [replace(t, rows=[row for row in t.rows if not reason(row)]) for t in tables]
    if not any(table.rows for table in kept):
        raise InvalidArgument(unpredicted_note("No row can be fitted", left_out))
    return kept, unpredicted_note("Not fitted", left_out)


def unpredicted_note(heading: str, unpredicted: Sequence[Unpredicted]) -> str:
    """How many rows there are for each reason, the commonest first; empty if there are none."""
    by_reason: dict[str, list[Row]] = defaultdict(list)
    for row, reason in unpredicted:
        by_reason[reason].append(row)
    groups = sorted(by_reason.items(), key=lambda group: -len(group[1]))
    lines = [f"  {_count(len(rows))} from {rows[0].where}: {why}" for why, rows in groups]
    if others := sum(len(rows) for _, rows in groups[_MOST_REASONS:]):
        lines[_MOST_REASONS:] = [f"  {_count(others)} for other reasons."]
    return "\n".join([f"{heading}: {_count(len(unpredicted))}.", *lines]) if lines else ""


def notes(paths: Sequence[Path], tables: Sequence[Table], verb: str) -> list[str]:
    """What was not read, what was read in doubt, and what has no latency to be `verb`."""
    found = [note for table in tables for note in table.notes]
    rows = [row for table in tables for row in table.rows]
    if problems := [row.measurement_problem for row in rows if row.measurement_problem]:
        found.append(f"Not {verb}: {_count(len(problems))} from {problems[0]}")
    unmeasured = [row for row in rows if not (row.measured() or row.measurement_problem)]
    for measure in dict.fromkeys(row.measure for row in unmeasured):
        blank = [row for row in unmeasured if row.measure == measure]
        found.append(
            f"Not {verb}, as {measure} is blank or absent: "
            f"{_count(len(blank))} from {blank[0].where}."
        )
    if unknown := unknown_sources(row for row in rows if not row.obstacle):
        found.append(f"Taken to train in a plain loop of today's PyTorch: {', '.join(unknown)}.")
    read = {table.path for table in tables}
    unread = [f.name for f in csv_files(paths) if f not in read and f.name not in _DESCRIPTIONS]
    if unread:
        found.append(f"Not read, as their work is not {verb}: {', '.join(unread)}.")
    return found


def _count(rows: int) -> str:
    return f"{rows:,} row{'s' * (rows != 1)}"
