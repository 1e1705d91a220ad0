"""The files that a user's code opens for reading, which no option names."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.util import source_from_cache
from pathlib import Path
from typing import Any

_watchers: list[set[Path]] = []


@contextmanager
def watched() -> Iterator[set[Path]]:
    """The set fills as files are opened through Python. Compiled code's own opens are not seen."""
    _listen()
    _watchers.append(opened := set[Path]())
    try:
        yield opened
    finally:
        _watchers.pop()


@cache
def _listen() -> None:
    sys.addaudithook(_heard)  # for good: Python has no way to remove one


def _heard(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and _watchers:
        name, _, flags = arguments
        if isinstance(name, int) or flags & (os.O_WRONLY | os.O_TRUNC):
            return
        with suppress(OSError, ValueError):
            path = Path(os.fsdecode(name)).absolute()
            # A module that has been compiled before is read from its cache alone.
            is_cache = path.parent.name == "__pycache__"
            _watchers[-1].add(Path(source_from_cache(str(path))) if is_cache else path)
