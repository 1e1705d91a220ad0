"""Marks, as `xpusim check --json` stores them."""

from typing import Literal

from xpusim.reports.deferred import Record


class Mark(Record):
    """`passed` is None for a mark that an earlier failure left unjudged."""

    name: str
    passed: bool | None
    message: str = ""
    # The case that the message is about.
    case: str | None = None


class Marks(Record):
    """Of one answer. `latency_us` is its time on the last case, if it got that far unharmed."""

    file: str | None
    # None for a file that cannot be read as an answer.
    puzzle: str | None
    solved: bool
    latency_us: float | None = None
    marks: list[Mark]


class MarkSheet(Record):
    marks_version: Literal[1] = 1
    seed: int
    answers: list[Marks]
