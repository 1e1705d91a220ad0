"""Errors of predictions, summed up by group."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from rich.table import Table

from xpusim.reports.console import table
from xpusim.studies.measurements import Row
from xpusim.studies.schemas import measures


@dataclass(frozen=True)
class Prediction:
    """`others` are the figures besides the latency, by the column that measures each."""

    row: Row
    device: str
    predicted_us: float
    low_us: float
    high_us: float
    others: Mapping[str, float] = field(default_factory=dict, kw_only=True)

    def figure(self, column: str) -> float:
        return self.predicted_us if column == "latency_us" else self.others[column]


class Comparison(NamedTuple):
    """A figure beside its measurement. Only a latency has a range to be inside."""

    prediction: Prediction
    family: str
    predicted: float
    measured: float
    is_inside: bool | None


@dataclass(frozen=True)
class Score:
    """Absolute percentage errors, and the percentage of measurements inside the range."""

    family: str
    device: str
    rows: int
    mean: float
    median: float
    in_range: float | None


def comparisons(predictions: Iterable[Prediction]) -> Iterator[Comparison]:
    """A table's further columns are families of their own."""
    epochs = []
    for each in predictions:
        row = each.row
        epochs += [each] * (row.family == "epoch")
        for column in dict.fromkeys([*measures(row.family), *{"watts"} & each.others.keys()]):
            if measured := row.measured(column):
                family = row.family if column == row.measure else f"{row.family}: {column}"
                inside = each.low_us <= measured <= each.high_us if column == "latency_us" else None
                yield Comparison(each, family, each.figure(column), measured, inside)
    yield from _relative_times(epochs, "power_limit_w", "batch", "time by limit")
    yield from _relative_times(epochs, "batch", "power_limit_w", "time by batch")


def _relative_times(
    epochs: Sequence[Prediction], varied: str, held: str, name: str
) -> Iterator[Comparison]:
    """Each time over that of the same job at the greatest value of the `varied` column."""
    jobs: dict[tuple[str, ...], list[Prediction]] = defaultdict(list)
    for each in epochs:
        if each.row.latency_us and each.row.measured(varied):
            job = map(each.row.text, ("source", "dtype", "model", "dataset", "optimizer", held))
            jobs[each.device, *job].append(each)
    for runs in jobs.values():
        *others, base = sorted(runs, key=lambda each: each.row.measured(varied) or 0)
        for each in others:
            measured = (each.row.latency_us or 0) / (base.row.latency_us or 1)
            ratio = each.predicted_us / base.predicted_us
            yield Comparison(each, f"epoch: {name}", ratio, measured, None)


def scores(predictions: Iterable[Prediction], by_device: bool = True) -> list[Score]:
    """One for each family over `all` devices, then one for each of its devices."""
    groups: dict[tuple[str, str], list[Comparison]] = defaultdict(list)
    for each in comparisons(predictions):
        for device in ("", each.prediction.device) if by_device else ("",):
            groups[each.family, device].append(each)
    results = []
    for (family, device), members in sorted(groups.items()):
        errors = 100 * np.abs([each.predicted / each.measured - 1 for each in members])
        inside = [each.is_inside for each in members if each.is_inside is not None]
        results.append(
            Score(
                family,
                device or "all",
                len(members),
                errors.mean(),
                float(np.median(errors)),
                100 * float(np.mean(inside)) if inside else None,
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
                "" if s.in_range is None else f"{s.in_range:.0f}%",
            ]
            for s in results
        ],
    )
