"""Progress on standard error, once a job has turned out to be long."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

_QUIET_SECONDS = 2
# A log, unlike a terminal, keeps every line.
_LOG_SECONDS = 5


@contextmanager
def shown(unit: str) -> Iterator[Callable[[int, int], None]]:
    """A function to call with the steps done and their total."""
    due = time.monotonic() + _QUIET_SECONDS
    draw: Callable[[int, int], None] | None = None

    def update(done: int, total: int) -> None:
        nonlocal due, draw
        if time.monotonic() < due:
            return
        if sys.stderr.isatty():
            draw = draw or stack.enter_context(_bar(unit))
            draw(done, total)
        else:
            print(f"{done:,} of {total:,} {unit}", file=sys.stderr, flush=True)
            due = time.monotonic() + _LOG_SECONDS

    with ExitStack() as stack:
        yield update


@contextmanager
def _bar(unit: str) -> Iterator[Callable[[int, int], None]]:
    from rich import progress

    from xpusim.reports.console import make_console

    columns = (progress.BarColumn(), progress.MofNCompleteColumn(), unit)
    with progress.Progress(
        *columns,
        progress.TimeRemainingColumn(),
        console=make_console(stderr=True),
        transient=True,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task("")
        yield lambda done, total: bar.update(task, completed=done, total=total)
