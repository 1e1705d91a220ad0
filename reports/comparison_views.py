"""A comparison in the terminal, in Markdown and as a page."""

import re
from collections.abc import Sequence

from rich.console import Group, RenderableType

from xpusim.reports.changes import Change, Comparison, Sentence, Tone
from xpusim.reports.console import inert, labelled, plain, table
from xpusim.reports.wording_pytorch import short

_TERMINAL_ROWS, _MARKDOWN_ROWS, _MAX_FINDINGS = 20, 50, 10
_STYLES = {"worse": "red", "warning": "yellow", "better": "green", "": ""}
_FIGURES = (">A", ">B", ">Difference", ">Change")
_ORDER = "The largest difference in time comes first."
_ALIKE = "Both were given the same device, batch, precision and settings."
# What Markdown, HTML or a code host could read as anything but text.
_SPECIAL = re.compile(r"[\\`*_\[\]<>|&~#@$!]|:(?=\S)|(?<=www)\.")


def in_terminal(comparison: Comparison) -> Group:
    def row(change: Change) -> list[object]:
        before, after, *changes = change.cells()
        name = plain(change.name)
        if change.remark:
            name += plain("".join(f"\n  {each}" for each in change.remark.split("; ")), "dim")
        return [name, before, after, *(plain(each, _STYLES[change.tone]) for each in changes)]

    opening = [plain(text, _STYLES[tone]) for text, tone in _opening(comparison)]
    sides = (f"{side.title}\n{side.range}" for side in comparison.sides)
    parts: list[RenderableType] = [*opening, "", labelled(zip("AB", sides, strict=True))]
    if differences := comparison.differences:
        parts += ["", table(["What differs", "A", "B"], differences)]
    if remarks := _remarks(comparison):
        parts += ["", plain(remarks)]
    if findings := _findings(comparison, _MAX_FINDINGS):
        parts += [
            "",
            labelled((plain(label, _STYLES[tone]), text) for label, text, tone in findings),
        ]
    parts += ["", table(["Total", *_FIGURES], map(row, comparison.totals))]
    if shown := comparison.layers[:_TERMINAL_ROWS]:
        parts += ["", table([comparison.by, *_FIGURES], map(row, shown))]
    if rest := _rest(comparison, _TERMINAL_ROWS):
        parts.append(plain(rest))
    return Group(*parts)


def as_markdown(comparison: Comparison) -> str:
    def cells(change: Change) -> list[str]:
        """Markdown has no colours."""
        *figures, last = change.cells()
        return [change.name, *figures, f"{last} ({change.tone})".strip() if change.tone else last]

    opening = [_text(each.text) for each in _opening(comparison)]
    parts = [" ".join([f"**{each}**" for each in opening[:1]] + opening[1:])]
    sides = zip("AB", comparison.sides, strict=True)
    parts.append(
        "\n".join(
            f"- {letter}: {_text(side.title)}\n  - {_text(side.range)}" for letter, side in sides
        )
    )
    parts.append(_table(["What differs", "A", "B"], comparison.differences))
    parts.append(_remarks(comparison))
    findings = _findings(comparison, _MARKDOWN_ROWS)
    parts.append("\n".join(f"- **{label}:** {_text(text)}" for label, text, _ in findings))
    parts.append(_table(["Total", *_FIGURES], list(map(cells, comparison.totals))))
    layers = [[*cells(each), each.remark] for each in comparison.layers[:_MARKDOWN_ROWS]]
    parts.append(_table([comparison.by, *_FIGURES, "Also"], layers))
    return "\n\n".join(filter(None, [*parts, _rest(comparison, _MARKDOWN_ROWS)])) + "\n"


def as_html(comparison: Comparison) -> str:
    from xpusim.reports.page import templates  # jinja2 is slow to import

    return (
        templates()
        .get_template("comparison.html")
        .render(
            comparison=comparison,
            opening=_opening(comparison),
            remarks=_remarks(comparison),
            findings=_findings(comparison, None),
            order=_ORDER,
        )
    )


def _opening(comparison: Comparison) -> list[Sentence]:
    """A pass is shown as good news only if no sentence beside it has bad news of a bug."""
    if not comparison.verdict:
        return comparison.headline
    has_doubts = any(each.tone == "warning" for each in comparison.headline)
    tone: Tone = "worse" if comparison.fails else "" if has_doubts else "better"
    return [Sentence(comparison.verdict, tone), *comparison.headline]


def _remarks(comparison: Comparison) -> str:
    return f"{'' if comparison.differences else _ALIKE} {comparison.caveat}".strip()


def _findings(comparison: Comparison, most: int | None) -> list[tuple[str, str, Tone]]:
    """A label, a text and a tone for each, with new errors first."""
    new = sorted(comparison.new_findings, key=lambda each: each.severity != "error")
    rows: list[tuple[str, str, Tone]] = []
    for findings, is_new in ((new, True), (comparison.mended_findings, False)):
        for each in findings[:most]:
            text = (
                f"{each.kind}{f' at {short(each.location)}' * bool(each.location)}: {each.message}"
            )
            if is_new:
                tone: Tone = "worse" if each.severity == "error" else "warning"
                rows.append((f"New {each.severity}", text, tone))
            else:
                rows.append(("Mended", text, "better"))
        if most and len(findings) > most:
            more = f"{len(findings) - most:,} more; --html has all."
            rows.append(("New" if is_new else "Mended", more, ""))
    return rows


def _rest(comparison: Comparison, shown: int) -> str:
    more = len(comparison.layers) - shown
    parts = [_ORDER] * (len(comparison.layers) > 1)
    parts += [f"{more:,} more changed; --html has all."] * (more > 0)
    parts += [f"{comparison.unchanged:,} did not change."] * bool(comparison.unchanged)
    return " ".join(parts)


def _table(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """A header that starts with `>` is that of a column of numbers."""
    lines = [
        [each.lstrip(">") for each in headers],
        ["--:" if each.startswith(">") else "---" for each in headers],
        *([_text(cell) for cell in row] for row in rows),
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) if rows else ""


def _text(value: str) -> str:
    return _SPECIAL.sub(r"\\\g<0>", " ".join(inert(value, keep="\t\r\n").split()))
