"""Refit the `pytorch-2023` stack: `python benchmarks/distributed_stack.py MEASUREMENTS_FOLDER`.

It records every training step on several cards, and prints the errors with each model, and each
card, left out of the fit. It then prints the lines for configs/builtin/models/stacks.toml.
"""

import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np
from scipy.optimize import least_squares

from xpusim.configs.stacks import OwnKernel, load_stack
from xpusim.sim.timeline import schedule
from xpusim.studies.experiments import Rigs
from xpusim.studies.measurements import read_tables
from xpusim.studies.pytorch.prediction import record_depths, spread_seconds
from xpusim.studies.pytorch.runs import model_run, practice_of

STACK = "pytorch-2023"
KERNELS = ("attention", "attention_backward"), ("matmul",)
# The `main_loop_excess` of each of those, and then its `warpgroup_excess`. Attention starts from
# today's fitted value, and the older instructions from reaching two thirds of Hopper's rate.
PRIORS = np.array([0.289, 0.0, 0.5, 0.0])
# A figure that is 1 from its prior costs as much as a row that is this far off.
PULL = 0.1
# Errors above this count by their size, not their square.
OUTLIER = 0.06
# How much slower each kernel is made, to find what a step gains from it.
PROBE = 0.5


def step_us(run, parts, slower):
    """With the main loops of the two kinds of kernel this much slower than the library's best."""
    stack = load_stack(STACK)
    calls = {
        name: stack.costs(name).model_copy(update={"kernel": OwnKernel(main_loop_excess=excess)})
        for names, excess in zip(KERNELS, slower, strict=True)
        for name in names
    }
    with patch.dict(stack.calls, calls):
        return 1e6 * spread_seconds(run, [(w, schedule(each.trace)) for w, each in parts])[1]


def responses(folder):
    """Each row, whether its card has warpgroups, its time and that time's slope in each kernel."""
    rigs, (table,) = Rigs(), read_tables([folder / "more" / "training.csv"])
    for row in (row for row in table.rows if row.integer("cards", default=1) > 1):
        spec = rigs.spec(row, table.path.parent, practice_of(row).stack)
        run, parts = model_run(row, table.path.parent), record_depths(row, spec, table.path.parent)
        if spec.host.stack == STACK:
            base, *probed = (step_us(run, parts, each) for each in ((0, 0), *PROBE * np.eye(2)))
        else:
            base = 1e6 * spread_seconds(run, [(w, schedule(each.trace)) for w, each in parts])[1]
            probed = [base, base]
        yield row, spec.compute_capability >= 9, base, (np.array(probed) - base) / PROBE


class Steps:
    """A step's time is taken to be linear in its kernels'. `validate` gives the exact errors."""

    def __init__(self, found):
        self.rows, *columns = zip(*found, strict=True)
        self.has_warpgroups, self.base, self.slopes = map(np.array, columns)
        self.measured = np.array([row.latency_us for row in self.rows])

    def ratios(self, figures):
        slower = (1 + figures[:2]) * (1 + np.outer(self.has_warpgroups, figures[2:])) - 1
        return (self.base + (self.slopes * slower).sum(axis=1)) / self.measured

    def fit(self, used):
        def residuals(figures):
            errors = np.log(self.ratios(figures))[used]
            softened = np.sign(errors) * OUTLIER * np.sqrt(2 * np.hypot(1, errors / OUTLIER) - 2)
            return np.concatenate([softened, PULL * (figures - PRIORS)])

        return least_squares(residuals, PRIORS + 0.01, bounds=(0, 4)).x

    def held_out(self, column):
        groups, ratios = np.array([row.text(column) for row in self.rows]), np.zeros(len(self.rows))
        for group in np.unique(groups):
            ratios[groups == group] = self.ratios(self.fit(groups != group))[groups == group]
        return ratios


def main(steps):
    figures = steps.fit(np.ones(len(steps.rows), bool))
    ratios = {
        "no fit": steps.ratios(PRIORS * [1, 0, 0, 0]),
        "in the fit": steps.ratios(figures),
        "model left out": steps.held_out("model"),
        "card left out": steps.held_out("device"),
    }
    groups = np.array([f"{row.text('source')} {row.text('device')}" for row in steps.rows])
    print(f"{'Mean / median percentage error':32}rows", *(f"{name:>16}" for name in ratios))
    for name in ("all", *np.unique(groups)):
        chosen = (groups == name) | (name == "all")
        errors = (100 * np.abs(each[chosen] - 1) for each in ratios.values())
        cells = (f"{each.mean():9.1f} /{np.median(each):5.1f}" for each in errors)
        print(f"{name:32}{chosen.sum():4}", *cells)
    unseen = np.concatenate([ratios["model left out"], ratios["card left out"]])
    print("\nstep_interval = [{:.3f}, {:.3f}]".format(*np.quantile(1 / unseen, [0.05, 0.95])))
    for names, excess, further in zip(KERNELS, figures[:2], figures[2:], strict=True):
        for name in names:
            values = f"main_loop_excess = {excess:.3g}, warpgroup_excess = {further:.3g}"
            print(f"calls.{name}.kernel = {{ {values} }}")


if __name__ == "__main__":
    main(Steps(list(responses(Path(sys.argv[1])))))
