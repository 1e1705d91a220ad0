"""Refits the built-in figures: `python -m xpusim.studies.refit FOLDER`.

It rewrites fitted.toml, and prints the errors on held-out shapes and held-out devices.
"""

import sys
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from xpusim.configs.fitted import FITTED_FILE
from xpusim.memory.dtypes import Array
from xpusim.reports.console import make_console
from xpusim.studies import holdout
from xpusim.studies.experiments import Rigs
from xpusim.studies.figures import call_figures, groups_of, shared_problem
from xpusim.studies.fitting import CALL_KEYS, Offset, Problem, fit
from xpusim.studies.measurements import Row, read_tables
from xpusim.studies.samples import batches_of
from xpusim.studies.scores import Prediction, score_table, scores
from xpusim.studies.spec_text import lines, spell

_HEADER = """\
# Fitted to published measurements by `python -m xpusim.studies.refit FOLDER`, which rewrites this
# file. A spec takes each figure that it does not set from the narrowest table that it belongs to.
"""
_HOLDOUT_STEPS = 10
# A device with fewer residuals than this in a family shares the family's range.
_OWN_RANGE_ROWS = 150


class _Unseen(NamedTuple):
    """A row as predicted by a fit that lacked it; `part` is its fold or its device."""

    row: Row
    device: str
    part: Hashable
    ratio: float


def main(folder: Path) -> None:
    problems = [shared_problem(batch) for batch in batches_of(read_tables([folder]), Rigs())]
    offsets = fit(problems, steps=40)
    gpus = sorted({p.batch.spec.name for p in problems if p.batch.spec.kind == "gpu"})
    hidden: dict[Hashable, list[Array]] = {
        f: holdout.in_fold(problems, f) for f in range(holdout.FOLDS)
    }
    for name in gpus:
        hidden[name] = [np.full(len(p.batch.rows), p.batch.spec.name == name) for p in problems]
    with ProcessPoolExecutor() as pool:
        without = partial(holdout.predict_unseen, problems, start=offsets, steps=_HOLDOUT_STEPS)
        predicted = dict(zip(hidden, pool.map(without, hidden.values()), strict=True))
    unseen = [
        _Unseen(row, problem.batch.spec.name, part, float(measured / seconds))
        for part, arrays in predicted.items()
        for problem, array in zip(problems, arrays, strict=True)
        for row, measured, seconds in zip(
            problem.batch.rows, problem.batch.measured, array, strict=True
        )
        if seconds
    ]
    shapes, devices = (
        [each for each in unseen if (each.part in gpus) == wanted] for wanted in (False, True)
    )

    tables = _figure_tables(problems, offsets)
    for (family, device), limits in _ranges(shapes).items():
        tables[f"device.{device}"][f"accuracy.validated.{family}"] = limits
    for (family, _), limits in _pooled_ranges(devices).items():
        tables["kind.gpu"][f"accuracy.extrapolated.{family}"] = limits
    text = "".join(f"\n[{name}]\n{lines(values)}" for name, values in sorted(tables.items()))
    FITTED_FILE.write_text(_HEADER + text, encoding="utf-8")
    for title, rows, ranges in (
        ("New shapes", shapes, _ranges),
        ("New devices", devices, _pooled_ranges),
    ):
        make_console().print(
            title, score_table(scores(_as_predictions(rows, ranges))), "", sep="\n"
        )


_Ranges = dict[tuple[str, str], tuple[float, float]]


def _pooled_ranges(rows: Sequence[_Unseen]) -> _Ranges:
    families = sorted({each.row.family for each in rows})
    return {
        (f, ""): holdout.interval([each.ratio for each in rows if each.row.family == f])
        for f in families
    }


def _ranges(rows: Sequence[_Unseen]) -> _Ranges:
    pooled, ratios = _pooled_ranges(rows), defaultdict(list)
    for each in rows:
        ratios[each.row.family, each.device].append(each.ratio)
    return {
        (family, device): holdout.interval(own)
        if len(own) >= _OWN_RANGE_ROWS
        else pooled[family, ""]
        for (family, device), own in sorted(ratios.items())
        if len(own) >= holdout.FEWEST_RESIDUALS
    }


def _as_predictions(
    rows: Sequence[_Unseen], ranges: Callable[[Sequence[_Unseen]], _Ranges]
) -> list[Prediction]:
    """Each with the range from the other parts' residuals, so that its coverage is unseen too."""
    predictions = []
    for part in dict.fromkeys(each.part for each in rows):
        others = [each for each in rows if each.part != part]
        known = _pooled_ranges(others) | ranges(others)
        for row, device, _, ratio in (each for each in rows if each.part == part):
            low, high = known.get((row.family, device)) or known.get((row.family, ""), (1, 1))
            estimate = (row.latency_us or 0) / ratio
            predictions.append(Prediction(row, device, estimate, estimate * low, estimate * high))
    return predictions


def _figure_tables(
    problems: Sequence[Problem], offsets: Mapping[Offset, float]
) -> dict[str, dict[str, object]]:
    """Each group's values, which include the offsets of the wider groups above it."""
    tables: dict[str, dict[str, object]] = defaultdict(dict)
    for problem in problems:
        spec, stack = problem.batch.spec, problem.batch.spec.host.stack
        for figure in problem.figures:
            if figure.key in CALL_KEYS:
                table = f"stack.{stack}.{problem.batch.operator}"
                tables[table][figure.key] = spell(None, figure.key, figure.value(offsets))
                continue
            pulls = {}
            for group in (group for group in groups_of(spec).values() if group in figure.pulls):
                pulls[group] = figure.pulls[group]
                if figure.key not in tables[group]:
                    tables[group][figure.key] = spell(
                        spec, figure.key, replace(figure, pulls=pulls).value(offsets)
                    )
        for figure in call_figures(stack, None):
            tables[f"stack.{stack}.other"][figure.key] = spell(
                None, figure.key, figure.value(offsets)
            )
    return defaultdict(dict, {name: dict(sorted(each.items())) for name, each in tables.items()})


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
