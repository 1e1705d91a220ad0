"""Fits the coefficients of quantised products, and prints the errors on rows held out of the fit.

python benchmarks/quantised_gemm.py FOLDER/more/quantised_gemm.csv [--write]

With --write it also rewrites quantised_fitted.toml and quantised_scored.json.
"""

import argparse
from dataclasses import replace
from pathlib import Path

from xpusim.configs.fitted import LIBRARY_SCORED_FILES
from xpusim.configs.quantised import QUANTISED_FIT_FILE
from xpusim.studies import library_scores
from xpusim.studies.experiments import Rigs
from xpusim.studies.holdout import Residual
from xpusim.studies.measurements import Row, read_tables
from xpusim.studies.quantised_fit import QUANTISED
from xpusim.studies.quantised_layers import PROFILED, library_of
from xpusim.studies.samples import batches_of

HEADER = """\
# Fitted to measurements by benchmarks/quantised_gemm.py, which rewrites this file. A kernel's
# coefficient is the value for all, times the factors of its generation, library, scheme and itself.
"""
# The profiler's own time is over a fifth of a shorter reading, which so cannot vouch for a kernel.
SHORTEST_PROFILED_US = 20


def groups(row: Row) -> list[str]:
    return ["0 all", f"1 {row.text('device')}", f"2 {row.dtype}"]


def vouches(residual: Residual) -> bool:
    """By its estimate, since choosing by the measurement would skew the errors."""
    estimate = residual.prediction((1, 1)).predicted_us
    return library_of(residual.row) != PROFILED or estimate >= SHORTEST_PROFILED_US


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("--write", action="store_true")
    arguments = parser.parse_args()
    (table,) = read_tables([arguments.table])
    narrow = replace(table, rows=[row for row in table.rows if row.family == "quantised"])
    trial = library_scores.hold_out(QUANTISED, batches_of([narrow], Rigs()))
    print(library_scores.error_table(trial, groups), end="\n\n")
    print(library_scores.coverage(trial.shapes, trial.cards))
    tables = QUANTISED.coefficient_tables(trial.factors)
    print(f"Fitted values: {sum(map(len, tables.values()))}.")
    if arguments.write:
        library_scores.write_coefficients(QUANTISED_FIT_FILE, HEADER, tables)
        listed = [each for each in trial.shapes if vouches(each)]
        library_scores.write_scores(LIBRARY_SCORED_FILES["quantised"], trial, listed, trial.cards)


if __name__ == "__main__":
    main()
