"""Fits the attention kernels' coefficients, and prints the errors on rows held out of the fit.

python benchmarks/attention.py FOLDER/more/attention.csv [--write]

With --write it also rewrites attention_fitted.toml and attention_scored.json.
"""

import argparse
from pathlib import Path

from xpusim.configs.attention import ATTENTION_FIT_FILE
from xpusim.configs.fitted import LIBRARY_SCORED_FILES
from xpusim.studies import library_scores
from xpusim.studies.attention_fit import ATTENTION
from xpusim.studies.experiments import Rigs
from xpusim.studies.measurements import Row, read_tables
from xpusim.studies.samples import batches_of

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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("--write", action="store_true")
    arguments = parser.parse_args()
    trial = library_scores.hold_out(ATTENTION, batches_of(read_tables([arguments.table]), Rigs()))
    shapes, cards = (
        [each for each in held if each.row.text("kernel") != "triton"]
        for held in (trial.shapes, trial.cards)
    )
    print(library_scores.error_table(trial, groups), end="\n\n")
    print(library_scores.coverage(shapes, cards))
    tables = ATTENTION.coefficient_tables(trial.factors)
    print(f"Fitted values: {sum(map(len, tables.values()))}.")
    if arguments.write:
        library_scores.write_coefficients(ATTENTION_FIT_FILE, HEADER, tables)
        library_scores.write_scores(LIBRARY_SCORED_FILES["attention"], trial, trial.shapes, cards)


if __name__ == "__main__":
    main()
