"""Pieces that every terminal view shares. Users' text is never read as markup."""

import os
import re
from collections.abc import Iterable, Sequence
from math import log10
from typing import Literal

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from xpusim.configs.units import DURATION

# Control codes, those that turn text round, and what stands for a file name's undecodable bytes.
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def inert(text: str, keep: str = "\n") -> str:
    """With nothing left that a terminal would obey, but for the characters in `keep`."""
    return _CONTROL.sub(lambda m: m[0] if m[0] in keep else "\N{REPLACEMENT CHARACTER}", text)


def plain(value: object, style: str = "") -> Text:
    return Text(inert(str(value)), style)


def format_us(microseconds: float) -> str:
    if microseconds < 0:
        return f"-{format_us(-microseconds)}"
    return DURATION.format(microseconds * 1e-6) if microseconds else "0 us"


def format_count(number: float) -> str:
    """With a metric prefix, ready for a unit: `1.5 G`."""
    power = min(5, max(0, int(log10(max(1, number) * 1.0005) // 3)))
    return f"{number / 1000**power:.3g} {['', 'k', 'M', 'G', 'T', 'P'][power]}"


def show(*parts: RenderableType, stderr: bool = False) -> None:
    """Print, with no spaces left at the ends of lines."""
    console = make_console(stderr)
    with console.capture() as captured:
        console.print(*parts)
    console.file.write("".join(f"{line.rstrip()}\n" for line in captured.get().splitlines()))


def make_console(stderr: bool = False) -> Console:
    """NO_COLOR also leaves out bold, so that the text has no escape codes at all."""
    colours: Literal["auto"] | None = None if os.environ.get("NO_COLOR") else "auto"
    return Console(stderr=stderr, highlight=False, markup=False, emoji=False, color_system=colours)


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    """A header that starts with `>` makes its column right-aligned and never wrapped."""
    result = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for header in headers:
        numeric = header.startswith(">")
        result.add_column(
            plain(header.lstrip(">")),
            justify="right" if numeric else "left",
            no_wrap=numeric,
            overflow="fold",
        )
    for row in rows:
        result.add_row(*map(_as_text, row))
    return result


def labelled(rows: Iterable[tuple[str | Text, object]]) -> Table:
    """Lines of a label and its text, which wraps under itself."""
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="bold", no_wrap=True)
    grid.add_column(overflow="fold")
    for label, text in rows:
        grid.add_row(_as_text(label), _as_text(text))
    return grid


def _as_text(value: object) -> Text:
    return value if isinstance(value, Text) else plain(value)
