"""Errors of predictions, summed up by group."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from rich.table import Table

from xpusim.reports.console import table
from xpusim.studies.measurements import Row


@dataclass(frozen=True)
class Prediction:
    row: Row
    device: str
    predicted_us: float
    low_us: float
    high_us: float


@dataclass(frozen=True)
class Score:
    """Absolute percentage errors, and the percentage of measurements inside the range."""

    family: str
    device: str
    rows: int
    mean: float
    median: float
    in_range: float


def scores(predictions: Iterable[Prediction], by_device: bool = True) -> list[Score]:
    """One for each family over `all` devices, then one for each of its devices."""
    groups: dict[tuple[str, str], list[Prediction]] = defaultdict(list)
    for each in predictions:
        if each.row.latency_us:
            for device in ("", each.device) if by_device else ("",):
                groups[each.row.family, device].append(each)
    results = []
    for (family, device), members in sorted(groups.items()):
        columns = [(p.row.latency_us, p.predicted_us, p.low_us, p.high_us) for p in members]
        measured, predicted, low, high = np.array(columns).T
        errors = 100 * np.abs(predicted / measured - 1)
        inside = 100 * np.mean((low <= measured) & (measured <= high))
        results.append(
            Score(
                family,
                device or "all",
                len(members),
                errors.mean(),
                float(np.median(errors)),
                float(inside),
            )
        )
    return results


def score_table(results: Sequence[Score]) -> Table:
    return table(
        ["Family", "Device", ">Rows", ">Mean error", ">Median", ">In range"],
        [
            [
                s.family if s.device == "all" else "",
                s.device,
                f"{s.rows:,}",
                f"{s.mean:.1f}%",
                f"{s.median:.1f}%",
                f"{s.in_range:.0f}%",
            ]
            for s in results
        ],
    )
