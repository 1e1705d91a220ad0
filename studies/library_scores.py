"""The errors of a family of library kernels on held-out rows, as a table and as an allow-list."""

import json
from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from xpusim.studies import holdout
from xpusim.studies.allow_list import allow_lists, kind_of
from xpusim.studies.holdout import Residual
from xpusim.studies.library_fit import Factors, LibraryFit
from xpusim.studies.measurements import Row
from xpusim.studies.samples import Batch
from xpusim.studies.spec_text import lines


class Trial(NamedTuple):
    """A fit to all rows, each row's measured over fitted time, and the held-out residuals."""

    factors: Factors
    fitted: list[tuple[Row, float]]
    shapes: list[Residual]
    cards: list[Residual]


def hold_out(model: LibraryFit, batches: Sequence[Batch]) -> Trial:
    factors = model.fit(batches)
    fitted = [
        pair
        for batch in batches
        for pair in zip(batch.rows, batch.measured / model.predict(batch, factors), strict=True)
    ]
    shapes, cards = (
        [each for part in parts for each in model.residuals_without(batches, part)]
        for parts in (range(holdout.FOLDS), sorted({batch.spec.name for batch in batches}))
    )
    return Trial(factors, fitted, shapes, cards)


def error_table(trial: Trial, groups: Callable[[Row], list[str]]) -> str:
    """A line for each group. Its name starts with a digit and a space, which only order it."""
    held = ([(each.row, each.ratio) for each in some] for some in (trial.shapes, trial.cards))
    columns = [trial.fitted, *held]
    table = ["| Rows | Count | In the fit | Shapes left out | Card left out |"]
    for group in sorted({group for row, _ in trial.fitted for group in groups(row)}):
        errors = [
            [100 * abs(1 / ratio - 1) for row, ratio in pairs if group in groups(row)]
            for pairs in columns
        ]
        cells = " | ".join(f"{np.mean(each):.1f} / {np.median(each):.1f}" for each in errors)
        table.append(f"| {group[2:]} | {len(errors[0]):,} | {cells} |")
    return "\n".join(["Mean / median percentage errors", "", *table])


def coverage(shapes: Sequence[Residual], cards: Sequence[Residual]) -> str:
    on_card = _share_in_range(shapes, lambda each: (each.device, kind_of(each)))
    elsewhere = _share_in_range(cards, lambda _: None)
    return (
        f"In range: {on_card:.0%} of new shapes, "
        f"and before any widening {elsewhere:.0%} on new cards."
    )


def _share_in_range(residuals: Sequence[Residual], key: Callable[[Residual], Hashable]) -> float:
    """Each range is made from the other parts' errors."""
    inside = []
    for part in {each.part for each in residuals}:
        ranges = holdout.intervals((each for each in residuals if each.part != part), key)
        tried = (each for each in residuals if each.part == part and key(each) in ranges)
        inside += [ranges[key(each)][0] <= each.ratio <= ranges[key(each)][1] for each in tried]
    return float(np.mean(inside))


def write_coefficients(path: Path, header: str, tables: Mapping[str, Mapping[str, float]]) -> None:
    text = "".join(f"\n[{name}]\n{lines(values)}" for name, values in tables.items())
    path.write_text(header + text, encoding="utf-8")


def write_scores(
    path: Path, trial: Trial, listed: Sequence[Residual], usual: Sequence[Residual]
) -> None:
    """The allow-list is made from the `listed` shapes, and a new card's range from `usual` ones."""
    summary = {
        "extrapolated": holdout.interval([each.ratio for each in usual]),
        "validated": holdout.intervals(trial.shapes, lambda each: each.device),
        "kinds": dict(sorted(holdout.intervals(trial.cards, kind_of).items())),
    }
    head = "".join(f'  "{key}": {json.dumps(value)},\n' for key, value in summary.items())
    entries = {
        device: ",\n".join(f"      {scored.model_dump_json()}" for scored in allowed)
        for device, allowed in allow_lists(listed).items()
    }
    devices = ",\n".join(f'    "{name}": [\n{text}\n    ]' for name, text in entries.items())
    path.write_text(f'{{\n{head}  "devices": {{\n{devices}\n  }}\n}}\n', "utf-8")
