"""Checking an answer from a notebook's cell, or from a script's `main`."""

from contextlib import suppress
from contextvars import ContextVar
from enum import StrEnum
from typing import cast

from xpusim.devices import Context, Finding, InvalidArgument
from xpusim.kernels.tiles.launching import TileKernel
from xpusim.memory.findings import Kind
from xpusim.puzzles.catalogue import find
from xpusim.puzzles.marking import BUGS, Attempt, mark, unfinished
from xpusim.puzzles.trial import Answer, upload

# Set while `xpusim check` loads a file, whose own calls of `check` then have nothing to do.
LOADING = ContextVar("loading", default=False)


class _Shown(Attempt):
    """An attempt that a prompt or a notebook can show."""

    def __repr__(self) -> str:
        from xpusim.puzzles.views import as_text

        return as_text(self)

    def _repr_html_(self) -> str:
        from xpusim.puzzles.page import as_frame

        return as_frame(self)


class _Verdict(StrEnum):
    UNSOLVED = "unsolved"


class _FailedMark(Finding):
    """Stands among a run's findings, though the sanitizer did not find it."""

    @property
    def hint(self) -> str:
        return "`xpusim check` on this file lists every mark."


def check(
    puzzle: str, answer: Answer, ctx: Context | None = None, *, seed: int = 0
) -> Attempt | None:
    """Mark a function as the answer to a puzzle. A notebook shows the result, which has `solved`.

    With `ctx`, nothing is returned. One case runs again on that context, for its report, and each
    mark that failed becomes a finding.
    """
    found = find(puzzle)
    if LOADING.get():
        return unfinished(found, "The marks follow once the whole file has run.", seed, None)
    if not callable(answer) or isinstance(answer, TileKernel):
        raise InvalidArgument(
            f"check takes the function {found.function}(ctx, ...), not {answer!r}."
        )
    if not isinstance(seed, int) or seed < 0:
        raise InvalidArgument(f"The seed must be a whole number from 0, not {seed!r}.")
    attempt = mark(found, answer, seed)
    if ctx is None:
        return _Shown(**vars(attempt))
    _show_on(ctx, attempt, answer)
    return None


def _show_on(ctx: Context, attempt: Attempt, answer: Answer) -> None:
    marks = attempt.marks
    if attempt.case:
        arguments, _ = upload(ctx, attempt.case)
        ctx.note(f"This report is of the case {attempt.case.label}.")
        # The marks tell of an unsolved answer's exception.
        with suppress(*(() if marks.solved else (Exception, SystemExit))):
            answer(ctx, *arguments)
            ctx.synchronize()  # a queued copy may still read the arguments on the host
        ctx.checks.finish()
    has_bugs = bool(ctx.checks.errors)
    for each in marks.marks:
        if each.passed is False and not (each.name == BUGS and has_bugs):
            message = f"The mark '{each.name}' fails. {each.message}"
            ctx.checks.adopt(_FailedMark(cast(Kind, _Verdict.UNSOLVED), message, launch=each.name))
    if marks.solved:
        ctx.note(f"Solved: every mark passes ({', '.join(each.name for each in marks.marks)}).")
