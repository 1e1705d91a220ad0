"""Marks in words, and in the terminal."""

from collections.abc import Iterator, Sequence

from rich.console import Console, Group, RenderableType

from xpusim.puzzles.marking import Attempt
from xpusim.puzzles.marks import Mark, Marks
from xpusim.reports import terminal_kernel
from xpusim.reports.console import format_us, labelled, plain, table
from xpusim.reports.terminal_findings import findings

WORDS = {True: "pass", False: "FAIL", None: "-"}
_STYLES = {True: "green", False: "bold red", None: "dim"}
_MOST_PRINTED_LINES = 20


def verdict(marks: Marks) -> str:
    if marks.puzzle is None:
        return f"{marks.file} cannot be marked."
    passed = sum(bool(each.passed) for each in marks.marks)
    state = "Solved" if marks.solved else "Not solved yet"
    return f"{state}: {marks.puzzle} passes {passed} of its {len(marks.marks)} marks."


def explanation(mark: Mark) -> str:
    if mark.passed is None:
        return "Not judged yet."
    return f"With {mark.case}: {mark.message}" if mark.case and not mark.passed else mark.message


def render(attempt: Attempt) -> RenderableType:
    """The marks come last, where the eye is when the command ends."""
    parts = list(_details(attempt))
    rows = [
        (plain(f"{WORDS[each.passed]:4}  {each.name}", _STYLES[each.passed]), explanation(each))
        for each in attempt.marks.marks
    ]
    parts += [labelled(rows), plain(verdict(attempt.marks), "bold")]
    return Group(*[each for part in parts for each in (part, "")][:-1])


def _details(attempt: Attempt) -> Iterator[RenderableType]:
    if lines := attempt.printed.expandtabs().splitlines()[:_MOST_PRINTED_LINES]:
        yield Group(plain("The start of what your answer printed:", "bold"), *map(plain, lines))
    if (report := attempt.report) and (report.launches or report.findings):
        yield plain(f"{report.title}: {format_us(report.latency_us)}", "bold")
        yield from terminal_kernel.kernel_sections(report, explain=True)
        yield from findings(report)


def render_class(attempts: Sequence[Attempt]) -> RenderableType:
    rows = [[each.marks.file, each.marks.puzzle or "?", result(each.marks)] for each in attempts]
    reasons = [plain(each.marks.marks[0].message) for each in attempts if not each.marks.puzzle]
    sheet = table(["File", "Puzzle", "Result"], rows)
    return Group(sheet, "", *reasons, plain(tally(attempts), "bold"))


def result(marks: Marks) -> str:
    if marks.solved:
        return "solved"
    if marks.puzzle is None:
        return "cannot be marked"
    return f"fails: {', '.join(each.name for each in marks.marks if each.passed is False)}"


def tally(attempts: Sequence[Attempt]) -> str:
    return f"Solved: {sum(each.solved for each in attempts):,} of {len(attempts):,}."


def as_text(attempt: Attempt) -> str:
    console = Console(width=100, color_system=None, markup=False, force_jupyter=False)
    with console.capture() as captured:
        console.print(render(attempt))
    return "\n".join(line.rstrip() for line in captured.get().splitlines())
