"""Refit the `compiled` stack: `python benchmarks/compiled_stack.py MODELS.csv`.

A CPU's latency is a plain sum, so it is linear in the stack's figures. This prints the values to
put in stacks.toml, and the errors when each family of models is left out of the fit in turn.
"""

import re
import sys
from pathlib import Path

import numpy as np
from scipy.optimize import least_squares

from xpusim.configs.stacks import load_stack
from xpusim.studies.experiments import Rigs
from xpusim.studies.measurements import read_tables
from xpusim.studies.whole_models import estimate_model

STACK = load_stack("compiled")
CONV, LINEAR, OTHER = (STACK.costs(operator) for operator in ("conv2d", "linear", "other"))
PRESENT = {
    "conv2d.before, in us": CONV.before * 1e6,
    "other.before and linear.before, in us": OTHER.before * 1e6,
    "conv2d.kernel.repack_cycles": CONV.kernel.repack_cycles,
    "linear.kernel.repack_cycles": LINEAR.kernel.repack_cycles,
    "conv2d.kernel.page_fault_cycles": CONV.kernel.page_fault_cycles,
}


def parts_us(report):
    """The time that is proportional to each figure, and last the rest."""

    def spent(operator, unit):
        return sum(
            each.unit_us.get(unit, 0) for each in report.launches if each.operator == operator
        )

    conv_calls = sum(each.operator == "conv2d" for each in report.launches) * CONV.before * 1e6
    parts = [
        conv_calls,
        report.host_us - conv_calls,
        spent("conv2d", "repack_weights"),
        spent("linear", "repack_weights"),
        spent("conv2d", "page_faults"),
    ]
    return [*parts, report.latency_us - sum(parts)]


def predict(parts, log_scales):
    return parts @ np.append(np.exp(log_scales), 1)


def fit(parts, measured):
    """From the same neutral start whatever the present values: each part a tenth of the time."""
    start = np.log(0.1 * measured.sum() / np.maximum(1, parts[:, :-1].sum(axis=0)))
    return least_squares(lambda x: np.log(predict(parts, x) / measured), start).x


def main(path):
    (table,), rigs = read_tables([path]), Rigs()
    specs = {row.where: rigs.spec(row, path.parent) for row in table.rows}
    rows = [row for row in table.rows if specs[row.where].host.stack == "compiled"]
    parts = np.array([parts_us(estimate_model(row, specs[row.where])) for row in rows])
    measured = np.array([row.latency_us for row in rows])
    for (name, value), log_scale in zip(PRESENT.items(), fit(parts, measured), strict=True):
        print(f"{name}: {value * np.exp(log_scale):.3g}")
    families = np.array(
        [re.search("res|vit|vgg|mobile|[a-z]+", row.text("model"))[0] for row in rows]
    )
    families[np.char.startswith(families, "wide")] = "res"
    unseen = np.zeros(len(rows))
    for family in set(families):
        out = families == family
        unseen[out] = predict(parts[out], fit(parts[~out], measured[~out]))
    for label, predicted in (("Present values", parts.sum(axis=1)), ("Family left out", unseen)):
        errors = np.abs(predicted / measured - 1)
        inside = np.mean(np.abs(np.log2(predicted / measured)) <= 1)
        print(
            f"{label}: mean {errors.mean():.1%}, median {np.median(errors):.1%}, "
            f"worst {errors.max():.0%}, within a factor of two {inside:.0%}"
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
