"""Fits the power model of GPUs, and prints its errors on rows held out of the fit.

python benchmarks/energy.py FOLDER [--write]

With --write it also rewrites the [gpu] table of energy.toml. It needs torch, timm and transformers.
"""

import argparse
import zlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from xpusim.configs.energy import SHARES_FILE, PowerShares
from xpusim.numerics.arrays import Array
from xpusim.studies.holdout import FOLDS
from xpusim.studies.measurements import Row, read_tables
from xpusim.studies.power_fit import PowerFit, Runs, runs_of
from xpusim.studies.pytorch.epochs import DATA_SETS

# Of each table of times, every so many rows are enough to show where the limit acts.
TIMES = {"gemm.csv": 3, "conv2d.csv": 3, "more/attention.csv": 3, "memory_bound.csv": 8}
SHAPE = ("op", "m", "n", "k", "model", "dataset", "batch", "heads", "head_dim", "seq")


def measured_runs(folder: Path) -> list[Runs]:
    def rows(name: str) -> Sequence[Row]:
        return read_tables([folder / name])[0].rows

    timed = (row for name, step in TIMES.items() for row in rows(name)[::step])
    kernels = [*rows("more/energy.csv"), *(r for r in timed if "xeon" not in r.text("device"))]
    epochs = [row for row in rows("more/energy_models.csv") if row.text("dataset") in DATA_SETS]
    return runs_of(kernels, folder) + runs_of(epochs, folder)


def fold_of(row: Row) -> int:
    """A shape or a job is in one fold on every card, in every type and under every limit."""
    return zlib.crc32(" ".join(map(row.text, SHAPE)).encode()) % FOLDS


def held_out(model: PowerFit, part_of: Callable[[Row], object]) -> Array:
    """Each measure of power under a fit that saw nothing of its part, not even its times."""
    parts = np.array([part_of(row) for row, _ in model.measures])
    ratios = np.full(len(parts), np.nan)
    for part in set(parts[[what != "time" for _, what in model.measures]]):
        hidden = parts == part
        ratios[hidden] = model.ratios(model.fit(~hidden))[hidden]
    return ratios


def report(runs: Sequence[Runs]) -> PowerShares:
    model = PowerFit(runs)
    shares = model.fit(np.ones(len(model.measures), bool))
    columns = [
        model.ratios(shares),
        held_out(model, fold_of),
        held_out(model, lambda row: row.text("device")),
    ]
    groups: dict[str, list[int]] = defaultdict(list)
    for index, (row, what) in enumerate(model.measures):
        if what != "time":
            for part in ("all", row.text("op") or row.text("device")):
                groups[f"{row.family} {what}, {part}"].append(index)
    print("Mean / median percentage errors\n")
    print("| Rows | Count | In the fit | Shapes left out | Card left out |")
    for name, members in sorted(groups.items()):
        errors = (100 * np.abs(ratios[members] - 1) for ratios in columns)
        cells = " | ".join(f"{each.mean():.1f} / {np.median(each):.1f}" for each in errors)
        print(f"| {name} | {len(members):,} | {cells} |")
    print(f"\n{shares}")
    return shares


def write(shares: PowerShares) -> None:
    assumed, title, _ = SHARES_FILE.read_text(encoding="utf-8").partition("[gpu]\n")
    fitted = "".join(f"{key} = {value}\n" for key, value in shares._asdict().items())
    SHARES_FILE.write_text(assumed + title + fitted, encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--write", action="store_true")
    arguments = parser.parse_args()
    shares = report(measured_runs(arguments.folder))
    if arguments.write:
        write(shares)


if __name__ == "__main__":
    main()
