"""Standard output and standard error, written whole or with the failure kept for the end."""

import errno
import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, Literal, TextIO


class Outlet(io.BufferedIOBase):
    """After a failed write it drops the rest, so that a job still saves its files.

    Raising would not do: typer and rich each turn a closed pipe into status 1.
    """

    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream
        self.name = getattr(stream, "name", "")
        self.failure: OSError | None = None

    def writable(self) -> bool:
        return True

    def isatty(self) -> bool:
        return bool(self._stream and self._stream.isatty())

    def fileno(self) -> int:
        return self._stream.fileno() if self._stream else super().fileno()

    def write(self, data: Any) -> int:
        whole = memoryview(data).cast("B")
        try:
            if whole and not self.failure:
                self._send(whole)
        except OSError as error:
            self.failure = error
            # Python would try the unsent bytes again as it exits, and then change the status.
            with suppress(OSError), open(os.devnull, "wb") as nowhere:  # noqa: PTH123
                os.dup2(nowhere.fileno(), self.fileno())
        return len(whole)

    def _send(self, rest: memoryview) -> None:
        if self._stream is None:
            raise OSError(errno.EBADF, "It is closed")
        while rest:
            # An unbuffered stream may take only a part, or nothing if it does not block.
            if not (count := self._stream.buffer.write(rest)):
                raise OSError(errno.EAGAIN, os.strerror(errno.EAGAIN))
            rest = rest[count:]
        self._stream.buffer.flush()


@contextmanager
def guarded(name: Literal["stdout", "stderr"]) -> Iterator[Outlet]:
    """Inside, all that Python writes to the stream goes through the outlet."""
    stream = getattr(sys, name)
    outlet = Outlet(stream)
    if not isinstance(stream, io.TextIOWrapper | None):  # such as a notebook's
        yield outlet
        return
    if stream:
        stream.flush()
    text = io.TextIOWrapper(
        outlet,
        getattr(stream, "encoding", "utf-8"),
        "backslashreplace",
        line_buffering=getattr(stream, "line_buffering", False),
        write_through=getattr(stream, "write_through", False),
    )
    setattr(sys, name, text)
    try:
        yield outlet
    finally:
        for each in (getattr(sys, name), text):  # a script may have wrapped or closed it
            with suppress(AttributeError, ValueError):
                each.flush()
        setattr(sys, name, stream)
