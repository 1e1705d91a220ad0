"""The user's source line behind an action."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType
from typing import NamedTuple


class Site(NamedTuple):
    """A line of the user's code. A node of their model has no line, and is all in `file`."""

    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file


# The node being run, to which built-in operators' actions are attributed.
MODEL_SITE: ContextVar[Site | None] = ContextVar("model_site", default=None)


def is_users(frame: FrameType) -> bool:
    module = frame.f_globals.get("__name__", "")
    return not (module.startswith("xpusim.") or module == "contextlib")


def user_site() -> Site | None:
    """The innermost calling line outside xpusim; None when the command line called a built-in."""
    if site := MODEL_SITE.get():
        return site
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if is_users(frame):
            return Site(frame.f_code.co_filename, frame.f_lineno)
        if frame.f_globals["__name__"].startswith("xpusim.cli"):
            return None
        frame = frame.f_back
    return None


@contextmanager
def attributed_to(site: Site | None) -> Iterator[None]:
    """Attribute what happens inside to a model's node, or with None to the user's lines again."""
    token = MODEL_SITE.set(site)
    try:
        yield
    finally:
        MODEL_SITE.reset(token)


def raising_site(error: BaseException) -> Site | None:
    """The innermost line outside xpusim that an exception has passed through."""
    lines = [step for step in traceback.walk_tb(error.__traceback__) if is_users(step[0])]
    return Site(lines[-1][0].f_code.co_filename, lines[-1][1]) if lines else None


def program_has_returned() -> bool:
    """Whether the nearest caller is what ran the program or the test, clearing its variables."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        module = frame.f_globals.get("__name__", "")
        if not module.startswith(("xpusim.memory.", "xpusim.devices.")):
            return bool(module.startswith(("xpusim.runner.", "_pytest.")))
        frame = frame.f_back
    return False
