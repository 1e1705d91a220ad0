"""Running a student's code so that whatever it does ends in a message with their line."""

import io
import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

from xpusim.memory.errors import is_own
from xpusim.memory.origins import Site, is_users

CPU_SECONDS = 10.0
# For a loop that sleeps. A busy machine must not fail an answer, so it is far longer.
_WALL_SECONDS = 120.0
_LOOKS = 20
_MOST_PRINTED = 4000
# What to add to Python's own words for a beginner's mistakes.
_TYPE_ERROR_HINTS = {
    "'Tensor'": (
        "A tensor's values are on the card, so only a launch can compute with them. The host may "
        "use its .shape and its .size."
    ),
    "'function' object is not subscriptable": "To launch a function, put @tl.kernel above it.",
}


class OutOfTime(BaseException):
    """Not an Exception, so that a student's `except Exception` does not swallow it."""


class _Head(io.StringIO):
    """Keeps only the start of what is written to it."""

    def write(self, text: str) -> int:
        super().write(text[: max(0, _MOST_PRINTED - self.tell())])
        return len(text)


@dataclass
class Outcome:
    """How a student's code ended, and the start of what it printed."""

    error: BaseException | None = None
    site: Site | None = None
    printed: str = ""

    @property
    def where(self) -> str:
        return describe_site(self.site) if self.site else "Your answer"

    @property
    def complaint(self) -> str:
        error = self.error
        assert error is not None
        if isinstance(error, OutOfTime):
            what = (
                f"still running after {CPU_SECONDS:g} s. Does a loop never end, or are the tiles "
                "so small that there are a great many steps?"
            )
        elif isinstance(error, SyntaxError):
            what = f"{type(error).__name__}: {error.msg}"
        elif isinstance(error, SystemExit):
            what = "it calls exit(). Return from the function instead."
        elif finding := getattr(error, "finding", None):
            what = f"{finding.message} {finding.hint}"
        elif is_own(error):
            what = str(error.args[0] if error.args else error)
        else:
            what = f"{type(error).__name__}: {error}"
            if isinstance(error, TypeError):
                what += next(
                    (f". {h}" for sign, h in _TYPE_ERROR_HINTS.items() if sign in what), ""
                )
        return f"{self.where}: {what}"


def describe_site(site: Site) -> str:
    """A running notebook gives each cell a file name that means nothing to its user."""
    path = Path(site.file)
    is_cell = path.parent.name.startswith("ipykernel_") or path.name.startswith("<ipython")
    return f"Line {site.line} of {'the cell' if is_cell else path.name}"


@contextmanager
def supervised() -> Iterator[Outcome]:
    """Catch what the block raises and prints. It cannot wait for a key."""
    outcome, printed = Outcome(), _Head()
    saved = sys.stdin, sys.breakpointhook
    sys.stdin, sys.breakpointhook = io.StringIO(), lambda *_, **__: None
    try:
        with redirect_stdout(printed), _deadline():
            yield outcome
    except (Exception, SystemExit, OutOfTime) as error:
        outcome.error, outcome.site = error, _students_line(error)
    finally:
        sys.stdin, sys.breakpointhook = saved
        outcome.printed = printed.getvalue()


def _students_line(error: BaseException) -> Site | None:
    """The innermost line in the student's own folder, and not in a library that they called."""
    sites = [
        Site(frame.f_code.co_filename, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if is_users(frame)
    ]
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        return Site(error.filename, error.lineno)
    own = [site for site in sites if Path(site.file).parent == Path(sites[0].file).parent]
    return own[-1] if own else None


@contextmanager
def _deadline() -> Iterator[None]:
    """Signals reach only the main thread, and Windows has no such timer."""
    if (
        not hasattr(signal, "setitimer")
        or threading.current_thread() is not threading.main_thread()
    ):
        yield
        return
    cpu, wall, interval = time.thread_time(), time.monotonic(), CPU_SECONDS / _LOOKS

    def look(*_: object) -> None:
        if time.thread_time() - cpu > CPU_SECONDS or time.monotonic() - wall > _WALL_SECONDS:
            raise OutOfTime

    handler = signal.signal(signal.SIGALRM, look)
    timer = signal.setitimer(signal.ITIMER_REAL, interval, interval)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, *timer)
        signal.signal(signal.SIGALRM, handler or signal.SIG_DFL)
