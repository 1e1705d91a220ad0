"""Sentences on a sweep that the terminal and the page share."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from xpusim.reports.console import format_us
from xpusim.reports.energy import format_joules
from xpusim.studies.sweep.columns import figure, multiples
from xpusim.studies.sweep.fronts import fastest, items_of, usable
from xpusim.studies.sweep.rows import DOES_NOT_FIT, OK, OVERLOADED, Row

_MAX_MESSAGES = 3


def point_name(row: Row, varied: Sequence[str]) -> str:
    return ", ".join([row["device"], *(f"{key}={row[key]}" for key in varied if row[key])])


def _in_prose(row: Row, varied: Sequence[str]) -> str:
    return point_name(row, varied).replace(f"{row['device']}, ", f"{row['device']} with ", 1)


def best_point(rows: Sequence[Row], varied: Sequence[str]) -> str:
    """Which point has the highest throughput, how sure its lead is, and which lead otherwise."""
    if not (ranked := fastest(rows)):
        return "No point has a result to rank."
    best = ranked[0]
    rate, latency = float(best["throughput_per_s"]), format_us(float(best["latency_us"]))
    noun = "token" if best.get("ttft_us") else "item"
    counts_items = noun == "token" or any(items_of(row) > 1 for row in ranked)
    speed = f"{figure(rate)} {noun}s a second, with a latency of " * counts_items + latency
    tied = sum(row["throughput_per_s"] == best["throughput_per_s"] for row in ranked)
    lead = "The only result" if len(ranked) == 1 else "The fastest point"
    lead = "The point of highest throughput" if counts_items and len(ranked) > 1 else lead
    sentences = [f"{lead} is {_in_prose(best, varied)}: {speed} ({best['latency_basis']})."]
    if tied > 1:
        sentences.append(f"{tied - 1:,} more {'is' if tied == 2 else 'are'} just as fast.")
    if rival := next((row for row in ranked if row["device"] != best["device"]), None):
        sentences.append(_rivalry(best, rival, varied, f" for each {noun}" * counts_items))
    return " ".join([*sentences, *_other_leaders(ranked, varied, noun)])


def _rivalry(best: Row, rival: Row, varied: Sequence[str], each: str) -> str:
    ratio = float(best["throughput_per_s"]) / float(rival["throughput_per_s"])
    own, other = multiples(best), multiples(rival)
    is_unsure = own and other and own[1] >= other[0] * ratio
    doubt = ", but the two ranges overlap, so the order is not certain" if is_unsure else ""
    name = _in_prose(rival, varied)
    return f"The next device, {name}, takes {ratio:,.2f} times as long{each}{doubt}."


def _other_leaders(ranked: Sequence[Row], varied: Sequence[str], noun: str) -> Iterator[str]:
    """Only where they beat the fastest point."""

    def leader(key: str, sign: int) -> Row | None:
        having = (row for row in ranked if row.get(key))
        row = min(having, key=lambda row: sign * float(row[key]), default=None)
        return None if row is ranked[0] else row

    if row := leader("latency_us", 1):
        latency = format_us(float(row["latency_us"]))
        yield f"The lowest latency, {latency}, is that of {_in_prose(row, varied)}."
    if row := leader("throughput_per_price", -1):
        yield f"The most throughput for its price is that of {_in_prose(row, varied)}."
    if row := leader("joules_per_item", 1):
        energy = format_joules(float(row["joules_per_item"]))
        yield f"The least energy for each {noun}, {energy}, is that of {_in_prose(row, varied)}."


def unlike_precisions(rows: Sequence[Row]) -> str:
    timed = [row for row in usable(rows) if row.get("product_types")]
    groups = _grouped(timed, "product_types")
    if len(groups) < 2:
        return ""
    types = "; ".join(f"{name} on {_devices(own, timed)}" for name, own in groups.items())
    return (
        "The points differ in precision, so their results are not equally accurate. Matrix "
        f"products run in {types}."
    )


def tally(rows: Sequence[Row]) -> str:
    counts = Counter(row["status"] for row in rows)
    parts = ", ".join(f"{count:,} {status}" for status, count in counts.most_common())
    return f"{len(rows):,} point{'s' * (len(rows) != 1)}: {parts}."


def ranges(rows: Sequence[Row]) -> list[str]:
    """A sentence for each basis, with a range that holds those of all its points."""
    timed, sentences = list(filter(multiples, rows)), []
    for basis, own in _grouped(timed, "latency_basis").items():
        lows, highs = zip(*filter(None, map(multiples, own)), strict=True)
        span = f"{min(lows):.2g}x to {max(highs):.2g}x"
        sentences.append(f"Latencies on {_devices(own, timed)} are {basis}: {span}.")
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


def notes(rows: Sequence[Row], varied: Sequence[str], said: str) -> Iterator[str]:
    """A few of those of the points that ran, with the points named, apart from any `said`."""
    noted = [row for row in usable(rows) if row["message"] and row["message"] not in said]
    groups = list(_grouped(noted, "message").items())
    for message, own in groups[:_MAX_MESSAGES]:
        yield f"{point_name(own[0], varied) if len(own) == 1 else _devices(own, rows)}: {message}"
    if len(groups) > _MAX_MESSAGES:
        yield f"{len(groups) - _MAX_MESSAGES:,} more; --out and --html have all."


def _grouped(rows: Sequence[Row], key: str) -> dict[str, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row[key]].append(row)
    return groups


def _devices(some: Sequence[Row], rows: Sequence[Row]) -> str:
    """The devices of some of the rows, with a count where that is not all of a device's."""
    totals = Counter(row["device"] for row in rows)
    return ", ".join(
        device if count == totals[device] else f"{device} ({count:,} of {totals[device]:,})"
        for device, count in Counter(row["device"] for row in some).items()
    )
