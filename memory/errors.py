"""Paddle's error categories, each a subclass of the Python exception that Paddle maps it to."""

import traceback
from typing import ClassVar

from xpusim.configs.errors import XpusimError


class EnforceNotMet(XpusimError):
    """The base of the exceptions named after Paddle's errors. `code` is Paddle's number for one."""

    code: ClassVar[int] = 0

    def __str__(self) -> str:
        message = self.args[0] if self.args else ""
        return f"({type(self).__name__}) {message}"


class InvalidArgument(EnforceNotMet, ValueError):
    code = 1


class NotFound(EnforceNotMet, RuntimeError):
    code = 2


class OutOfRange(EnforceNotMet, IndexError):
    code = 3


class AlreadyExists(EnforceNotMet, RuntimeError):
    code = 4


class ResourceExhausted(EnforceNotMet, MemoryError):
    code = 5


class PreconditionNotMet(EnforceNotMet, RuntimeError):
    code = 6


class PermissionDenied(EnforceNotMet, RuntimeError):
    code = 7


class ExecutionTimeout(EnforceNotMet, RuntimeError):
    code = 8


class Unimplemented(EnforceNotMet, NotImplementedError):
    code = 9


class Unavailable(EnforceNotMet, RuntimeError):
    code = 10


class Fatal(EnforceNotMet, SystemError):
    code = 11


class External(EnforceNotMet, OSError):
    """A vendor's library or runtime reported a failure. `status` is the vendor's error code."""

    code = 12
    status: int | None = None


def is_own(error: BaseException) -> bool:
    """Whether xpusim raised it on purpose, so that its message tells all that a traceback would.

    That takes in a failed assertion of `xpusim.testing`, whose frame says so as it does to pytest.
    """
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)][-1:]
    is_assertion = isinstance(error, AssertionError) and any(
        frame.f_globals.get("__name__", "").startswith("xpusim.")
        and frame.f_locals.get("__tracebackhide__")
        for frame in frames
    )
    is_ours = isinstance(error, XpusimError) or type(error).__module__.startswith("xpusim.")
    return is_ours or is_assertion
