"""The cheapest of a sweep's points that meets limits on its times."""

from collections.abc import Sequence

from xpusim.reports.console import format_us
from xpusim.reports.serving_limits import Limits
from xpusim.studies.sweep.fronts import usable
from xpusim.studies.sweep.rows import Row
from xpusim.studies.sweep.wording import point_name


def _time(row: Row, name: str) -> float:
    """Where requests arrive at a rate, a limit is held against the 99th percentile."""
    return float(row.get(f"{name}_p99_us") or row.get(f"{name}_us") or 0)


def _excess(row: Row, limits: Limits) -> float:
    return max(_time(row, name) / max(limit, 1e-9) for name, limit in limits.given().items())


def meeting(rows: Sequence[Row], limits: Limits) -> list[Row]:
    return [row for row in usable(rows) if _excess(row, limits) <= 1]


def verdict(rows: Sequence[Row], varied: Sequence[str], limits: Limits) -> str:
    """Of equal prices, the point with the most throughput wins."""
    if not limits.given():
        return ""
    if not usable(rows):
        return "No point meets the limits."

    def described(row: Row) -> str:
        p99 = "p99 " * bool(row.get("latency_p99_us"))
        times = (f"{p99}{name} {format_us(_time(row, name))}" for name in limits.given())
        return f"{point_name(row, varied)} ({', '.join(times)}; {row['latency_basis']})"

    if not (good := meeting(rows, limits)):
        nearest = min(usable(rows), key=lambda row: _excess(row, limits))
        return f"No point meets the limits. The nearest is {described(nearest)}."
    count = f"{len(good):,} of {len(rows):,} points meet{'s' * (len(good) == 1)} the limits."
    cost = "price" if any(row["price"] for row in good) else "watts"
    if not (costed := [row for row in good if row[cost]]):
        return f"{count} Give --price to find the cheapest."
    best = min(costed, key=lambda row: (float(row[cost]), -float(row["throughput_per_s"])))
    chosen = f"{described(best)}. {best['message']}".rstrip()
    if cost == "watts":
        return f"{count} With no --price, the least rated power, {best[cost]} W, is {chosen}"
    unpriced = dict.fromkeys(row["device"] for row in good if not row[cost])
    left_out = f" Left out, with no price: {', '.join(unpriced)}." * bool(unpriced)
    return f"{count} The cheapest, at {float(best[cost]):,.12g}, is {chosen}{left_out}"
