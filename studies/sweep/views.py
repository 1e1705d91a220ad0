"""A sweep's rows as a table, for the terminal and the page."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import TypeAlias

from rich.console import Group, RenderableType

from xpusim.configs.units import DURATION, format_size
from xpusim.reports.console import format_us, labelled, plain, table
from xpusim.reports.energy import format_joules, format_watts
from xpusim.studies.sweep.fronts import usable
from xpusim.studies.sweep.rows import DOES_NOT_FIT, OK, OVERLOADED, Row

_MAX_ROWS, _MAX_MESSAGES = 24, 3
# By title, the key of a row and how its text is spelt.
_Columns: TypeAlias = dict[str, tuple[str, Callable[[str], str]]]


def cells(
    rows: Sequence[Row], varied: Sequence[str], wide: bool
) -> tuple[list[str], list[list[str]]]:
    """Headers, where `>` marks a number, and the rows under them."""

    def figure(text: str) -> str:
        return f"{float(text):,.0f}" if float(text) >= 100 else f"{float(text):.3g}"

    extras: _Columns = {
        ">gm peak": ("gm_peak_bytes", lambda text: format_size(float(text))),
        ">Per watt": ("throughput_per_watt", figure),
        ">Per price": ("throughput_per_price", figure),
    }
    extras = {title: each for title, each in extras.items() if any(row[each[0]] for row in rows)}
    if best := max((float(row["throughput_per_s"]) for row in usable(rows)), default=0):
        extras[">Over best"] = ("throughput_per_s", lambda text: f"{best / float(text) - 1:+.1%}")
    if not wide:  # a terminal has room for one
        wanted = [title for title in (">Per price", ">Over best", ">gm peak") if title in extras]
        extras = {title: extras[title] for title in wanted[:1]}
    columns = {">Per second": ("throughput_per_s", figure), **extras}
    if any(row.get("joules_per_item") for row in rows):
        columns[">Per item"] = ("joules_per_item", lambda text: format_joules(float(text)))
        if wide:
            columns[">Mean power"] = ("mean_watts", lambda text: format_watts(float(text)))
            columns["Energy basis"] = ("energy_basis", str)
    if is_serving := any(row.get("ttft_us") for row in rows):
        columns = _for_serving(columns, wide)
    has_range = wide or not is_serving  # the closing lines give the ranges too
    lines = []
    for row in rows:
        latency = format_us(float(row["latency_us"])) if row["status"] == OK else row["status"]
        figures = [spell(row[key]) if row[key] else "" for key, spell in columns.values()]
        point = [row["device"], *(row[key] for key in varied)]
        lines.append([*point, latency, *[trust(row)] * has_range, *figures])
    return ["Device", *varied, ">Latency", *["Range"] * has_range, *columns], lines


def _for_serving(columns: _Columns, wide: bool) -> _Columns:
    """A language model's items are tokens."""

    def time(text: str) -> str:
        return DURATION.format(float(text) * 1e-6, digits=3)

    titles = {">Per second": ">Tokens/s"}
    if wide:
        titles |= {">Per price": ">Per price", ">Per item": ">Per token", ">gm peak": ">gm peak"}
    kept = {title: columns[usual] for usual, title in titles.items() if usual in columns}
    return {">TTFT": ("ttft_us", time), ">TPOT": ("tpot_us", time), **kept}


def trust(row: Row) -> str:
    """A point's range, as multiples of its latency, and its basis."""
    if not _takes_time(row):
        return row["latency_basis"]
    low, high = _multiples(row)
    return f"{low:.2g}x-{high:.2g}x {row['latency_basis']}"


def _takes_time(row: Row) -> bool:
    return float(row["latency_us"] or 0) > 0


def _multiples(row: Row) -> tuple[float, float]:
    latency = float(row["latency_us"])
    return float(row["latency_low_us"]) / latency, float(row["latency_high_us"]) / latency


def tally(rows: Sequence[Row]) -> str:
    counts = Counter(row["status"] for row in rows)
    parts = ", ".join(f"{count:,} {status}" for status, count in counts.most_common())
    return f"{len(rows):,} point{'s' * (len(rows) != 1)}: {parts}."


def ranges(rows: Sequence[Row]) -> list[str]:
    """A sentence for each basis, with a range that holds those of all its points."""
    timed = list(filter(_takes_time, rows))
    totals = Counter(row["device"] for row in timed)
    groups: dict[str, list[Row]] = defaultdict(list)
    for row in timed:
        groups[row["latency_basis"]].append(row)
    sentences = []
    for basis, own in groups.items():
        lows, highs = zip(*map(_multiples, own), strict=True)
        names = ", ".join(
            device if count == totals[device] else f"{device} ({count:,} of {totals[device]:,})"
            for device, count in Counter(row["device"] for row in own).items()
        )
        sentences.append(
            f"Latencies on {names} are {basis}: {min(lows):.2g}x to {max(highs):.2g}x."
        )
    if assumed := dict.fromkeys(r["device"] for r in timed if r.get("energy_basis") == "assumed"):
        sentences.append(f"Energies on {', '.join(assumed)} are assumed.")
    return sentences


def problems(rows: Sequence[Row]) -> list[tuple[str, str]]:
    """A few of the distinct messages, and only one each of a misfit and of an overload."""
    first: dict[str, Row] = {}
    for row in rows:
        if row["message"] and row["status"] != OK:
            is_alike = row["status"] in (DOES_NOT_FIT, OVERLOADED)
            first.setdefault(row["status" if is_alike else "message"], row)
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
