"""Where a command's reports go: files, standard output, or the terminal."""

import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Generic, TypeVar

from xpusim.memory.errors import InvalidArgument
from xpusim.reports import Report
from xpusim.runner import outputs

T = TypeVar("T")
STDOUT = Path("-")
_STDOUT_NAMES = (STDOUT, Path("/dev/stdout"), Path("/dev/fd/1"))


class Destinations(Generic[T]):
    """Takes each option's path and the function that renders it."""

    def __init__(self, formats: Mapping[str, tuple[Path | None, Callable[[T], str]]]) -> None:
        given = {flag: (path, render) for flag, (path, render) in formats.items() if path}
        printing = [flag for flag, (path, _) in given.items() if path in _STDOUT_NAMES]
        if len(printing) > 1:
            raise InvalidArgument(
                "Only one report can go to standard output; give the other a file."
            )
        self._printed = given.pop(printing[0])[1] if printing else None
        self._saved = given

    @property
    def prints(self) -> bool:
        return self._printed is not None

    @property
    def paths(self) -> dict[str, Path]:
        return {flag: path for flag, (path, _) in self._saved.items()}

    def write(self, result: T, others: Iterable[tuple[Path, outputs.Writer]] = ()) -> None:
        """All of the files or none, and then standard output."""
        texts = [(path, _writer(render(result))) for path, render in self._saved.values()]
        outputs.write_all([*texts, *others])
        if self._printed:
            sys.stdout.flush()
            _writer(self._printed(result))(sys.stdout.buffer)
            sys.stdout.buffer.flush()


def _writer(text: str) -> outputs.Writer:
    """UTF-8, whatever the locale. A file's name can hold bytes that are not text."""
    return lambda file: file.write(text.encode(errors="replace"))


def for_report(
    json: Path | None, csv: Path | None, html: Path | None, trace: Path | None
) -> Destinations[Report]:
    return Destinations(
        {
            "--json": (json, Report.to_json),
            "--csv": (csv, Report.to_csv),
            "--html": (html, Report.to_html),
            "--trace": (trace, Report.to_trace),
        }
    )
