"""Where in the user's program an action comes from."""

import re
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from itertools import starmap
from types import FrameType
from typing import Literal, NamedTuple, Self, TypeAlias

StepPhase: TypeAlias = Literal["forward", "backward", "optimizer"]

_MAX_CALLERS = 8
# What runs a user's code, and so ends its call chain.
_HARNESSES = (
    *("xpusim.cli", "xpusim.runner", "xpusim.studies", "xpusim.testing"),
    *("_pytest", "hypothesis", "unittest", "IPython", "importlib", "runpy", "threading"),
)


class Site(NamedTuple):
    """A line of the user's code. A node of their model has no line, and is all in `file`."""

    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file


class PythonSite(Site):
    """A line of Python, with the lines of its `callers`. It equals a plain `Site` of that line."""

    callers: tuple[str, ...] = ()

    def __eq__(self, other: object) -> bool:
        same_callers = self.callers == getattr(other, "callers", self.callers)
        return tuple.__eq__(self, other) is True and same_callers

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = tuple.__hash__


class CallSite(Site):
    """A line of a program, with the lines of its `callers`.

    In C++, it may assign a `variable`, and `discards` names a function whose result it throws away.
    """

    callers: tuple[str, ...]
    variable: str | None = None
    discards: str | None = None

    def __new__(cls, file: str, line: int, callers: Iterable[str] = ()) -> Self:
        site = super().__new__(cls, file, line)
        site.callers = tuple(callers)
        return site

    def __eq__(self, other: object) -> bool:
        return tuple.__eq__(self, other) is True and self.callers == callers_of(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = tuple.__hash__


class TritonSite(CallSite):
    """A line of a Triton kernel, or the line that launches or tunes one."""


class Frame(NamedTuple):
    file: str
    line: int
    function: str


class ScriptSite(CallSite):
    """A line of a PyTorch script. `frames` is its stack from the innermost, libraries included."""

    frames: tuple[Frame, ...] = ()

    def __eq__(self, other: object) -> bool:
        return tuple.__eq__(self, other) is True and self.frames == getattr(other, "frames", ())

    def __hash__(self) -> int:
        return hash(self.frames)  # one line may call a library that does everything


def callers_of(site: object) -> tuple[str, ...]:
    return site.callers if isinstance(site, CallSite | PythonSite) else ()


def caller_text(file: str, line: int, function: str) -> str:
    return f"{file}:{line}, in {function}"


def caller_site(text: str) -> Site | None:
    """The line in what `caller_text` or a `Site` wrote."""
    found = re.fullmatch(r"(.*?):(\d{1,9})(?:, in .*)?", text)
    return Site(found[1], int(found[2])) if found else None


class Origin(NamedTuple):
    """Where an event comes from: a site, in a model the layer, and in a script the step's phase."""

    site: Site | None = None
    layer: str | None = None
    step_phase: StepPhase | None = None


# What a front end has said of the present action. Without a site, Python's stack supplies one.
GIVEN_ORIGIN: ContextVar[Origin] = ContextVar("origin", default=Origin())  # noqa: B039


def is_users(frame: FrameType) -> bool:
    return _role(frame.f_globals.get("__name__", "")) == "user"


def current_origin() -> Origin:
    given = GIVEN_ORIGIN.get()
    return given if given.site else Origin(_calling_site(), given.layer, given.step_phase)


def user_site() -> Site | None:
    return GIVEN_ORIGIN.get().site or _calling_site()


def _calling_site() -> Site | None:
    """The innermost calling line outside xpusim; None when the command line called a built-in."""
    frame: FrameType | None = sys._getframe(2)
    is_in_job = True
    while frame is not None:
        role = _role(frame.f_globals.get("__name__", ""))
        if role == "user":
            # The line that starts a whole job has no part in what goes on inside it.
            return _site_of(frame) if is_in_job else Site(frame.f_code.co_filename, frame.f_lineno)
        is_in_job = is_in_job and role != "runner"
        frame = None if role == "command" else frame.f_back
    return None


def _site_of(frame: FrameType) -> PythonSite:
    stack = [(frame.f_code.co_filename, frame.f_lineno, "")]
    caller = frame.f_back
    while caller and len(stack) <= _MAX_CALLERS:
        role = _role_as_caller(caller.f_globals.get("__name__", ""))
        if role == "harness":
            break
        if role == "user":
            stack.append((caller.f_code.co_filename, caller.f_lineno, caller.f_code.co_name))
        caller = caller.f_back
    return _python_site(*stack)


@lru_cache(maxsize=4096)
def _python_site(own: tuple[str, int, str], *callers: tuple[str, int, str]) -> PythonSite:
    site = PythonSite(*own[:2])
    site.callers = tuple(starmap(caller_text, callers))
    return site


@lru_cache(maxsize=1024)
def _role_as_caller(module: str) -> str:
    is_harness = any(f"{module}.".startswith(f"{each}.") for each in _HARNESSES)
    return "harness" if is_harness else _role(module)


@lru_cache(maxsize=1024)
def _role(module: str) -> str:
    if module.startswith("xpusim.cli"):
        return "command"
    if module.startswith("xpusim.runner"):
        return "runner"
    return "own" if module.startswith("xpusim.") or module == "contextlib" else "user"


@contextmanager
def attributed_to(site: Site | None, layer: str | None = None) -> Iterator[None]:
    """Give the origin of what happens inside. With no site, it is the user's Python line."""
    token = GIVEN_ORIGIN.set(Origin(site, layer or GIVEN_ORIGIN.get().layer))
    try:
        yield
    finally:
        GIVEN_ORIGIN.reset(token)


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
