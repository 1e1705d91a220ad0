"""The user's source line behind an action."""

import sys
import traceback
from contextvars import ContextVar
from types import FrameType
from typing import NamedTuple


class Site(NamedTuple):
    """A line of the user's code, or a node of their model."""

    file: str
    line: int
    node: str | None = None

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.node is None else f"{self.file}, node {self.node}"


# The node being run, to which built-in operators' actions are attributed.
MODEL_SITE: ContextVar[Site | None] = ContextVar("model_site", default=None)


def is_users(frame: FrameType) -> bool:
    module = frame.f_globals.get("__name__", "")
    return not (module.startswith("xpusim.") or module == "contextlib")


def user_site() -> Site | None:
    """The innermost calling line outside xpusim; None when the command line called a built-in."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        module = frame.f_globals.get("__name__", "")
        if not module.startswith("xpusim."):
            if module != "contextlib":
                return Site(frame.f_code.co_filename, frame.f_lineno)
        elif module.startswith(("xpusim.cli", "xpusim.models")):
            return MODEL_SITE.get()
        frame = frame.f_back
    return None


def raising_site(error: BaseException) -> Site | None:
    """The innermost line outside xpusim that an exception has passed through."""
    lines = [step for step in traceback.walk_tb(error.__traceback__) if is_users(step[0])]
    return Site(lines[-1][0].f_code.co_filename, lines[-1][1]) if lines else None
