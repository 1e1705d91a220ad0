"""Fits the attention kernels' coefficients, and prints the errors on rows held out of the fit.

python benchmarks/attention.py FOLDER/more/attention.csv [--write]

With --write it also rewrites attention_fitted.toml and attention_scored.json.
"""

import argparse
import json
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from xpusim.configs.attention import ATTENTION_FIT_FILE
from xpusim.configs.fitted import ATTENTION_SCORED_FILE
from xpusim.studies import attention_fit, holdout
from xpusim.studies.allow_list import allow_lists, kind_of
from xpusim.studies.experiments import Rigs
from xpusim.studies.holdout import Residual
from xpusim.studies.measurements import Row, read_tables
from xpusim.studies.samples import batches_of
from xpusim.studies.spec_text import lines

HEADER = """\
# Fitted to measurements by benchmarks/attention.py, which rewrites this file. A kernel's
# coefficient is the value for all, times the factors of its generation, its library and itself.
"""


def groups(row: Row) -> list[str]:
    """Triton's kernels are far from the others, and are scored apart."""
    if row.text("kernel") == "triton":
        return ["4 triton"]
    named = (f"{i} {row.text(name)}" for i, name in enumerate(("device", "phase", "kernel"), 1))
    return ["0 all but triton", *named, f"2 {row.dtype}"]


def errors(pairs: Sequence[tuple[Row, float]], group: str) -> str:
    found = [100 * abs(1 / ratio - 1) for row, ratio in pairs if group in groups(row)]
    return f"{np.mean(found):.1f} / {np.median(found):.1f}"


def share_in_range(residuals: Sequence[Residual], key: Callable[[Residual], object]) -> float:
    """Each range is made from the other parts' errors. Triton's rows are left out."""
    kept, inside = [each for each in residuals if each.row.text("kernel") != "triton"], []
    for part in {each.part for each in kept}:
        ranges = holdout.intervals((each for each in kept if each.part != part), key)
        tried = (each for each in kept if each.part == part and key(each) in ranges)
        inside += [ranges[key(each)][0] <= each.ratio <= ranges[key(each)][1] for each in tried]
    return float(np.mean(inside))


def write_scores(shapes: Sequence[Residual], cards: Sequence[Residual]) -> None:
    usual = [each for each in cards if each.row.text("kernel") != "triton"]
    summary = {
        "extrapolated": holdout.interval([each.ratio for each in usual]),
        "validated": holdout.intervals(shapes, lambda each: each.device),
        "kinds": dict(sorted(holdout.intervals(cards, kind_of).items())),
    }
    head = "".join(f'  "{key}": {json.dumps(value)},\n' for key, value in summary.items())
    entries = {
        device: ",\n".join(f"      {scored.model_dump_json()}" for scored in allowed)
        for device, allowed in allow_lists(shapes).items()
    }
    devices = ",\n".join(f'    "{name}": [\n{text}\n    ]' for name, text in entries.items())
    ATTENTION_SCORED_FILE.write_text(f'{{\n{head}  "devices": {{\n{devices}\n  }}\n}}\n', "utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("--write", action="store_true")
    arguments = parser.parse_args()
    batches = batches_of(read_tables([arguments.table]), Rigs())
    factors = attention_fit.fit(batches)
    fitted = [
        pair
        for batch in batches
        for pair in zip(
            batch.rows, batch.measured / attention_fit.predict(batch, factors), strict=True
        )
    ]
    shapes, cards = (
        [each for part in parts for each in attention_fit.residuals_without(batches, part)]
        for parts in (range(holdout.FOLDS), sorted({batch.spec.name for batch in batches}))
    )
    columns = [fitted, *([(each.row, each.ratio) for each in held] for held in (shapes, cards))]
    print("Mean / median percentage errors\n")
    print("| Rows | Count | In the fit | Shapes left out | Card left out |")
    for group in sorted({group for row, _ in fitted for group in groups(row)}):
        count = sum(group in groups(row) for row, _ in fitted)
        print(f"| {group[2:]} | {count:,} | {' | '.join(errors(c, group) for c in columns)} |")
    on_card = share_in_range(shapes, lambda each: (each.device, kind_of(each)))
    print(f"\nIn range: {on_card:.0%} of new shapes, and before any widening", end=" ")
    print(f"{share_in_range(cards, lambda _: None):.0%} on new cards.")
    tables = attention_fit.coefficient_tables(factors)
    print(f"Fitted values: {sum(map(len, tables.values()))}.")
    if arguments.write:
        text = "".join(f"\n[{name}]\n{lines(values)}" for name, values in tables.items())
        ATTENTION_FIT_FILE.write_text(HEADER + text, encoding="utf-8")
        write_scores(shapes, cards)


if __name__ == "__main__":
    main()
