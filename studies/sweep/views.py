"""A sweep's rows as a table, for the terminal and the page."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from rich.console import Group, RenderableType

from xpusim.configs.units import format_size
from xpusim.reports.console import format_us, labelled, plain, table
from xpusim.studies.sweep.fronts import usable
from xpusim.studies.sweep.rows import DOES_NOT_FIT, OK, Row

_MAX_ROWS, _MAX_MESSAGES = 24, 3


def cells(
    rows: Sequence[Row], varied: Sequence[str], wide: bool
) -> tuple[list[str], list[list[str]]]:
    """Headers, where `>` marks a number, and the rows under them."""

    def figure(text: str) -> str:
        return f"{float(text):,.0f}" if float(text) >= 100 else f"{float(text):.3g}"

    shown: dict[str, tuple[str, Callable[[str], str]]] = {
        "latency_us": (">Latency", lambda text: format_us(float(text))),
        "throughput_per_s": (">Per second", figure),
    }
    extras: dict[str, tuple[str, Callable[[str], str]]] = {
        "gm_peak_bytes": (">gm peak", lambda text: format_size(float(text))),
        "throughput_per_watt": (">Per watt", figure),
        "throughput_per_price": (">Per price", figure),
    }
    filled = [key for key in extras if any(row[key] for row in rows)]
    if not wide:  # a terminal has room for one
        filled = [key for key in filled if key != "throughput_per_watt"][-1:]
    shown |= {key: extras[key] for key in filled}
    columns = [(key, title, spell) for key, (title, spell) in shown.items()]
    best = max((float(row["throughput_per_s"]) for row in usable(rows)), default=0)
    if best and (wide or len(varied) < 2):
        columns.append(("throughput_per_s", ">Over best", lambda t: f"{best / float(t) - 1:+.1%}"))
    lines = []
    for row in rows:
        figures = [spell(row[key]) if row[key] else "" for key, _, spell in columns]
        if row["status"] != OK:
            figures[0] = row["status"]
        lines.append([row["device"], *(row[key] for key in varied), *figures])
    return ["Device", *varied, *(title for _, title, _ in columns)], lines


def tally(rows: Sequence[Row]) -> str:
    counts = Counter(row["status"] for row in rows)
    parts = ", ".join(f"{count:,} {status}" for status, count in counts.most_common())
    return f"{len(rows):,} point{'s' * (len(rows) != 1)}: {parts}."


def ranges(rows: Sequence[Row]) -> list[str]:
    """How far the latencies can be trusted, a sentence for each basis."""
    groups: dict[str, list[Row]] = defaultdict(list)
    for row in usable(rows):
        groups[row["latency_basis"]].append(row)
    sentences = []
    for basis, own in groups.items():
        low = min(float(row["latency_low_us"]) / float(row["latency_us"]) for row in own)
        high = max(float(row["latency_high_us"]) / float(row["latency_us"]) for row in own)
        names = ", ".join(dict.fromkeys(row["device"] for row in own))
        sentences.append(f"Latencies on {names} are {basis}: {low:.2g}x to {high:.2g}x.")
    return sentences


def problems(rows: Sequence[Row]) -> list[tuple[str, str]]:
    """A few of the distinct messages, and only one of a point that does not fit."""
    first: dict[str, Row] = {}
    for row in rows:
        if row["message"]:
            first.setdefault("" if row["status"] == DOES_NOT_FIT else row["message"], row)
    return [(row["status"], row["message"]) for row in first.values()][:_MAX_MESSAGES]


def _rank(row: Row) -> tuple[bool, float]:
    return row["status"] != OK, -float(row["throughput_per_s"] or 0)


def in_terminal(rows: Sequence[Row], varied: Sequence[str]) -> Group:
    shown, ending = rows, tally(rows)
    if len(rows) > _MAX_ROWS:
        shown = sorted(rows, key=_rank)[:_MAX_ROWS]
        ending += f" These are the {_MAX_ROWS} of highest throughput; --out has all."
    parts: list[RenderableType] = [table(*cells(shown, varied, wide=False)), "", plain(ending)]
    parts += map(plain, ranges(rows))
    if messages := problems(rows):
        parts.append(labelled(messages))
    return Group(*parts)
