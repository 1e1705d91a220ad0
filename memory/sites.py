"""The user's source line behind an action."""

import sys
import traceback
from types import FrameType
from typing import NamedTuple


class Site(NamedTuple):
    """A line of the user's code."""

    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


def is_users(frame: FrameType) -> bool:
    module = frame.f_globals.get("__name__", "")
    return not (module.startswith("xpusim.") or module == "contextlib")


def user_site() -> Site | None:
    """The innermost calling line outside xpusim; None when the command line called a built-in."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if is_users(frame):
            return Site(frame.f_code.co_filename, frame.f_lineno)
        if frame.f_globals["__name__"].startswith("xpusim.cli"):
            return None
        frame = frame.f_back
    return None


def raising_site(error: BaseException) -> Site | None:
    """The innermost line outside xpusim that an exception has passed through."""
    lines = [step for step in traceback.walk_tb(error.__traceback__) if is_users(step[0])]
    return Site(lines[-1][0].f_code.co_filename, lines[-1][1]) if lines else None
