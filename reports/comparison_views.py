"""A comparison in the terminal, in Markdown and as a page."""

import re
from collections.abc import Iterable, Sequence

from rich.console import Group, RenderableType

from xpusim.reports.comparison import Change, Comparison
from xpusim.reports.console import inert, labelled, plain, table

_TERMINAL_ROWS, _MARKDOWN_ROWS = 20, 50
_STYLES = {"worse": "red", "better": "green", "": ""}
# What Markdown, HTML or a code host could read as anything but text.
_SPECIAL = re.compile(r"[\\`*_\[\]<>|&~#@$!]|:(?=\S)|(?<=www)\.")


def in_terminal(comparison: Comparison) -> Group:
    def row(change: Change) -> list[object]:
        *figures, last = change.cells()
        name = plain(change.name)
        if change.remark:
            name += plain("".join(f"\n  {each}" for each in change.remark.split("; ")), "dim")
        return [name, *figures, plain(last, _STYLES[change.tone])]

    sides = (f"{side.title}\n{side.range}" for side in comparison.sides)
    parts: list[RenderableType] = [
        labelled(zip("AB", sides, strict=True)),
        *([plain(comparison.caveat)] if comparison.caveat else []),
        "",
        table(["Total", ">A", ">B", ">Change"], map(row, comparison.totals)),
    ]
    if shown := comparison.layers[:_TERMINAL_ROWS]:
        parts += ["", table([comparison.by, ">A", ">B", ">Change"], map(row, shown))]
    if rest := _rest(comparison, _TERMINAL_ROWS):
        parts.append(plain(rest))
    if comparison.verdict:
        parts += ["", plain(comparison.verdict, "bold red" if comparison.fails else "bold")]
    return Group(*parts)


def as_markdown(comparison: Comparison) -> str:
    parts = [f"**{_text(comparison.verdict)}**"] if comparison.verdict else []
    sides = zip("AB", comparison.sides, strict=True)
    parts.append(
        "\n".join(f"- {letter}: {_text(side.title)}\n  - {side.range}" for letter, side in sides)
    )
    parts.append(comparison.caveat)
    parts.append(_table(["Total"], ([c.name, *c.cells()] for c in comparison.totals)))
    if shown := comparison.layers[:_MARKDOWN_ROWS]:
        parts.append(
            _table([comparison.by, "Also"], ([c.name, *c.cells(), c.remark] for c in shown))
        )
    return "\n\n".join(filter(None, [*parts, _rest(comparison, _MARKDOWN_ROWS)])) + "\n"


def as_html(comparison: Comparison) -> str:
    from xpusim.reports.page import templates  # jinja2 is slow to import

    return templates().get_template("comparison.html").render(comparison=comparison)


def _rest(comparison: Comparison, shown: int) -> str:
    more = len(comparison.layers) - shown
    parts = [f"{more:,} more changed; --html has all."] if more > 0 else []
    return " ".join(
        parts + [f"{comparison.unchanged:,} did not change."] * bool(comparison.unchanged)
    )


def _table(names: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    first, *last = names
    lines = [[first, "A", "B", "Change", *last], ["---", "--:", "--:", "--:", *["---"] * len(last)]]
    lines += [[_text(cell) for cell in row] for row in rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _text(value: str) -> str:
    return _SPECIAL.sub(r"\\\g<0>", " ".join(inert(value, keep="\t\r\n").split()))
