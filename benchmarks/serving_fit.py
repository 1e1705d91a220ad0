"""Errors of `xpusim llm` on runs that its fit has not seen: python benchmarks/serving_fit.py FOLDER

FOLDER holds llm_serving.csv. With --write, it also rewrites the fitted file.
"""

import json
import sys
from pathlib import Path

import harness  # noqa: F401

# isort: split
import numpy as np

from xpusim.configs.serving import FITTED_FILE
from xpusim.studies import serving_fit
from xpusim.studies.experiments import Rigs
from xpusim.studies.holdout import interval
from xpusim.studies.measurements import read_tables
from xpusim.studies.serving_fit import FIGURES, PRIORS, Run

PARTS = {
    "workloads": lambda run: run.fold,
    "card": lambda run: run.kind.device,
    "model": lambda run: MODEL_GROUPS.get(run.row.text("model").partition("-")[0], 0),
}
# Related models are left out together.
MODEL_GROUPS = {"qwen2": 1, "qwen3": 1, "gpt": 2, "minimax": 2, "mistral": 2, "mixtral": 2}


def show(label: str, ratios: np.ndarray) -> None:
    errors = [np.abs(1 / column[~np.isnan(column)] - 1) for column in ratios.T]
    cells = (f"{np.median(e):6.1%} of {len(e):3}" if len(e) else " " * 13 for e in errors)
    print(f"{label:28}", *cells, sep="  ", flush=True)


def intervals(ratios: np.ndarray) -> dict[str, list[float]]:
    columns = (column[~np.isnan(column)] for column in ratios.T)
    return {name: list(interval(each)) for name, each in zip(FIGURES, columns, strict=True)}


def as_toml(tables: dict[str, dict[str, object]], runs: list[Run]) -> str:
    lines = ["# Fitted to whole runs by benchmarks/serving_fit.py, which rewrites this file."]
    for name, values in tables.items():
        lines += ["", f"[{name}]", *(f"{key} = {value}" for key, value in values.items())]
    lines += ["", "[scored]", "runs = ["]
    for kind in serving_fit.allow_list(runs):
        pairs = (f"{key} = {json.dumps(value)}" for key, value in kind._asdict().items())
        lines.append(f"    {{ {', '.join(pairs)} }},")
    return "\n".join([*lines, "]", ""])


def main(folder: Path, writes: bool) -> None:
    rigs, (table,) = Rigs(), read_tables([folder / "llm_serving.csv"], whole_runs=True)
    runs = [Run.of(row, rigs, folder) for row in table.rows]
    print(f"{'Median error':28}", *(f"{name:13}" for name in FIGURES), sep="  ")
    factors = serving_fit.fit(runs)
    show("nothing left out", serving_fit.ratios(runs, factors))
    held = {}
    for name, part_of in PARTS.items():
        held[name] = serving_fit.held_out(runs, part_of)
        show(f"new {name}", held[name])
    for card in sorted({run.kind.device for run in runs}):
        show(f"  {card} as new", held["card"][[run.kind.device == card for run in runs]])
    tables = {
        "validated": intervals(held["workloads"]),
        "extrapolated": intervals(np.concatenate([held["card"], held["model"]])),
    }
    print(tables)
    for (scope, label), logs in factors.items():
        values = np.exp(logs) * (PRIORS if scope == "all" else 1)
        rounded = {key: float(f"{v:.4g}") for key, v in zip(PRIORS._fields, values, strict=True)}
        tables[f'{scope}."{label}"'] = rounded
    if writes:
        FITTED_FILE.write_text(as_toml(tables, runs), encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]), "--write" in sys.argv)
