"""Progress on standard error, once a job has turned out to be long."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

_QUIET_SECONDS = 2.0
_BAR_SECONDS = 0.1
# A log, unlike a terminal, keeps every line.
_LOG_SECONDS = 5.0


@contextmanager
def shown(unit: str) -> Iterator[Callable[[int, int], None]]:
    """A function to call with the steps done and their total. Nothing is shown until it is called.

    A thread does the showing, so that it goes on through a long step, such as loading weights.
    """
    start, finished = time.monotonic(), threading.Event()
    steps: tuple[int, int] | None = None

    def update(done: int, total: int) -> None:
        nonlocal steps
        is_first, steps = steps is None, (done, total)
        if is_first:
            thread.start()

    def log(done: int, total: int) -> None:
        seconds = time.monotonic() - start
        print(f"{done:,} of {total:,} {unit} after {seconds:.0f} s", file=sys.stderr, flush=True)

    def show() -> None:
        if finished.wait(max(0, start + _QUIET_SECONDS - time.monotonic())):
            return
        is_terminal = sys.stderr.isatty()
        with _bar(unit) if is_terminal else nullcontext(log) as draw:
            while steps:
                draw(*steps)
                if finished.wait(_BAR_SECONDS if is_terminal else _LOG_SECONDS):
                    return

    thread = threading.Thread(target=show, daemon=True)
    try:
        yield update
    finally:
        finished.set()
        if thread.is_alive():
            thread.join()


@contextmanager
def _bar(unit: str) -> Iterator[Callable[[int, int], None]]:
    from rich import progress

    from xpusim.reports.console import make_console

    columns = (progress.BarColumn(), progress.MofNCompleteColumn(), unit)
    with progress.Progress(
        *columns,
        progress.TimeElapsedColumn(),
        console=make_console(stderr=True),
        transient=True,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task("", total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
