"""Refit the `pytorch` stacks: `python benchmarks/pytorch_stack.py MEASUREMENTS_FOLDER`.

It records every one-card training step and GPU inference in torch, fits the figures below, and
rewrites their file. It prints the errors with each family of models, and each card, left out.
"""

import json
import re
import sys
from collections import defaultdict
from pathlib import Path
from textwrap import wrap
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

from xpusim.configs.stacks import STEP_FIT_FILE, OwnKernel
from xpusim.sim.costs import estimate_costs
from xpusim.sim.pricing import place_tasks
from xpusim.sim.trace import Call, HostWait, Launch, Milestone
from xpusim.studies.experiments import Rigs
from xpusim.studies.measurements import read_tables
from xpusim.studies.pytorch.prediction import record
from xpusim.studies.pytorch.runs import practice_of

NEW, OLD = "pytorch", "pytorch-1"


class Figure(NamedTuple):
    """One value for these kinds of call or families of kernel. A family has at most one."""

    names: str
    key: str
    prior: float
    stacks: tuple[str, ...] = (NEW, OLD)


# The priors are guesses from what each kernel has to do. Host times are in microseconds.
FIGURES = [
    Figure("other", "before", 8, (NEW,)),
    Figure("other", "before", 5, (OLD,)),
    Figure("view allocation runtime", "before", 1.5),
    Figure("matmul", "before", 20),
    Figure("batch_norm", "before", 30),
    Figure("conv2d conv2d_backward", "before", 40, (NEW,)),
    Figure("conv2d conv2d_backward", "before", 128, (OLD,)),  # as in the `eager` stack
    Figure("strided_elementwise casting_elementwise rearrangement", "element_cycles", 0.5),
    Figure("permuting_elementwise", "element_cycles", 1.5),
    Figure("reduction", "element_cycles", 0.25),
    Figure("batch_norm batch_norm_backward", "element_cycles", 0.4),
    Figure("batch_norm_nhwc batch_norm_backward_nhwc", "element_cycles", 0.4),
    Figure("batch_norm_inference batch_norm_inference_nhwc", "element_cycles", 0.4),
    Figure("layer_norm layer_norm_backward", "row_cycles", 200),
    Figure("pooling", "operation_cycles", 0.08),
    Figure("pooling_backward", "operation_cycles", 0.2),
    Figure("depthwise_conv2d", "operation_cycles", 0.08),
    Figure("depthwise_conv2d_nhwc", "operation_cycles", 0.08),
    Figure("depthwise_conv2d_input_grad", "operation_cycles", 0.08),
    Figure("depthwise_conv2d_input_grad_nhwc", "operation_cycles", 0.08),
    Figure("depthwise_conv2d_weight_grad", "operation_cycles", 0.12),
    Figure("depthwise_conv2d_weight_grad_nhwc", "operation_cycles", 0.12),
    Figure("attention attention_backward", "main_loop_excess", 0.4),
    Figure("conv2d_weight_grad fma_conv2d_weight_grad", "main_loop_excess", 0.2),
    Figure("strided_conv2d_input_grad fma_strided_conv2d_input_grad", "main_loop_excess", 1),
    Figure("grouped_conv2d ragged_grouped_conv2d", "main_loop_excess", 0.5, (NEW,)),
    Figure("grouped_conv2d", "main_loop_excess", 0.5, (OLD,)),
    Figure("ragged_grouped_conv2d", "main_loop_excess", 4, (OLD,)),
    Figure("fma_grouped_conv2d", "main_loop_excess", 0.5),
]
# A backward convolution calls the library for each of its two gradients.
LIBRARY_CALLS = {"conv2d_backward": 2}
PRIORS = np.array([each.prior for each in FIGURES])
# A figure that is e times its prior costs as much as a row that is this far off.
PULL = 0.15
# Errors above this count by their size, not their square.
OUTLIER = 0.06
# The logarithms of a figure over its prior at which kernels are costed, to interpolate between.
GRID = np.linspace(-3, 3, 25)
# A family of kernels counts as measured if it takes this share of some row.
WEIGHTY = 0.02
FAMILIES = "resmlp|mixer|regnet|res|densenet|vgg|efficientnet|mobilenet|inception|vit|gpt|[a-z]+"
INDENTS = dict.fromkeys(("initial_indent", "subsequent_indent"), "    ")


def figure_for(stack, name, on_host):
    for index, each in enumerate(FIGURES):
        if (
            stack in each.stacks
            and name in each.names.split()
            and on_host == (each.key == "before")
        ):
            return index
    return figure_for(stack, "other", True) if on_host else None


class Runs:
    """The timed part of every row, as arrays from which any figures give its latency at once.

    Between two waits of the host, the card finishes at the latest of these times: when the host
    submits a launch, plus the time of that launch and of all after it.
    """

    def __init__(self, recorded):
        self.rows = [row for row, _ in recorded]
        self.measured = np.array([row.latency_us for row in self.rows])
        tasks, picks, calls, starts, owners = {}, [], [], [], []
        for number, (_, trace) in enumerate(recorded):
            for stretch in timed_stretches(trace):
                starts.append(len(picks))
                owners.append(number)
                for placed, counts in stretch:
                    picks.append(tasks.setdefault(placed and case_of(placed), len(tasks)))
                    calls.append(counts)
        self.picks, self.starts, self.owners = map(np.array, (picks, starts, owners))
        self.on_host = [i for i, each in enumerate(FIGURES) if each.key == "before"]
        self.calls = np.array(calls)[:, self.on_host]
        self.cases = list(tasks)
        self.figure, self.table = tabulate(self.cases)

    def launches_us(self, logs):
        place = np.interp(logs, GRID, np.arange(len(GRID)))[self.figure]
        below, tasks = np.minimum(place.astype(int), len(GRID) - 2), np.arange(len(place))
        low, high = self.table[tasks, below], self.table[tasks, below + 1]
        return (low + (high - low) * (place - below))[self.picks]

    def latencies_us(self, logs):
        rest = np.cumsum(self.launches_us(logs)[::-1])[::-1]
        submitted = self.calls @ (PRIORS * np.exp(logs))[self.on_host]
        ends = np.maximum.reduceat(submitted + rest, self.starts)
        return np.bincount(self.owners, ends - np.append(rest[self.starts[1:]], 0))

    def weighty_families(self, logs):
        owners = np.repeat(self.owners, np.diff([*self.starts, len(self.picks)]))
        shares = defaultdict(float)
        for pick, owner, us in zip(self.picks, owners, self.launches_us(logs), strict=True):
            if case := self.cases[pick]:
                shares[case.family, owner] += us / self.measured[owner]
        return sorted({family for (family, _), share in shares.items() if share >= WEIGHTY})

    def fit(self, used):
        def residuals(logs):
            errors = np.log(self.latencies_us(logs) / self.measured)[used]
            softened = np.sign(errors) * OUTLIER * np.sqrt(2 * np.hypot(1, errors / OUTLIER) - 2)
            return np.concatenate([softened, PULL * logs])

        start = np.full(len(FIGURES), 0.01)
        return least_squares(residuals, start, bounds=GRID[[0, -1]], x_scale=1, ftol=1e-3).x

    def held_out(self, groups):
        ratios = np.zeros(len(groups))
        for group in np.unique(groups):
            out = groups == group
            ratios[out] = (self.latencies_us(self.fit(~out)) / self.measured)[out]
        return ratios


class Case(NamedTuple):
    stack: str
    family: str
    request: tuple


def case_of(placed):
    """All that a launch's cost depends on. Operands that have long left the cache are alike."""
    gone = 2 * placed.machine.cache_bytes
    operands = (each._replace(distance=min(each.distance, gone)) for each in placed.operands)
    request = placed.machine, placed.task.work, tuple(operands)
    return Case(placed.spec.host.stack, placed.task.operator, request)


def timed_stretches(trace):
    """Between waits: each launch with the host's calls so far, and last None with all of them."""
    host, events = trace.spec.host, trace.events
    placed = iter(place_tasks(trace, [each for each in events if type(each) is Launch]))
    marks, stretch, counts, known = 0, [], np.zeros(len(FIGURES)), {}
    for event in events:
        task = next(placed) if type(event) is Launch else None
        marks += type(event) is Milestone and event.kind == "event"
        if marks % 2 and task and task.task.phase == "compute":
            stretch.append((task, counts.copy()))
        elif marks % 2 and type(event) is Call and not event.returns:
            if event.operator not in known:
                known[event.operator] = figure_for(host.stack, event.operator, True)
            counts[known[event.operator]] += host.slowdown * LIBRARY_CALLS.get(event.operator, 1)
        elif stretch and (type(event) is HostWait or marks == 4):
            yield [*stretch, (None, counts)]
            stretch, counts = [], np.zeros(len(FIGURES))


def tabulate(tasks):
    """The figure that each task depends on, and its microseconds at each point of the grid."""
    figures, table = np.zeros(len(tasks), int), np.zeros((len(tasks), len(GRID)))
    members = defaultdict(list)
    for position, case in enumerate(tasks):
        if case:
            members[figure_for(case.stack, case.family, False)].append(position)
    for index, positions in members.items():
        chosen = [tasks[position] for position in positions]
        kernels = [None]
        if index is not None:
            figures[positions], figure = index, FIGURES[index]
            kernels = [OwnKernel(**{figure.key: figure.prior * scale}) for scale in np.exp(GRID)]
        columns = [estimate_costs([(*each.request, own) for each in chosen]) for own in kernels]
        table[positions] = np.array([[cost.seconds * 1e6 for cost in each] for each in columns]).T
    return figures, table


def recordings(folder):
    rigs = Rigs()
    for table in read_tables([folder / "more" / "training.csv", folder / "models.csv"]):
        for row in (row for row in table.rows if row.integer("cards", default=1) == 1):
            spec = rigs.spec(row, table.path.parent, practice_of(row).stack)
            if spec.kind == "gpu":
                yield row, record(row, spec, table.path.parent).trace


def family_of(row):
    name = re.sub("^(wide_|se(?=res))", "", row.text("model")).replace("beit", "vit")
    return re.match(FAMILIES, name)[0]


def file_text(logs, interval, families):
    lines = ["# Fitted to whole steps by benchmarks/pytorch_stack.py, which rewrites this file."]
    for stack in (NEW, OLD):
        lines += ["", f"[{stack}]", f"step_interval = [{interval[0]:.3f}, {interval[1]:.3f}]"]
        lines += ["step_kernels = [", *wrap(json.dumps(families)[1:-1], 100, **INDENTS), "]"]
        for figure, value in zip(FIGURES, PRIORS * np.exp(logs), strict=True):
            for name in figure.names.split() * (stack in figure.stacks):
                setting = f"kernel.{figure.key} = {value:.3g}"
                if figure.key == "before":
                    setting = f'before = "{value * LIBRARY_CALLS.get(name, 1):.3g} us"'
                lines.append(f"calls.{name}.{setting}")
    return "\n".join([*lines, ""])


def report(rows, ratios):
    """Mean / median percentage errors."""
    groups = defaultdict(list)
    for position, row in enumerate(rows):
        groups[row.family, "all", ""].append(position)
        groups[row.family, row.text("source"), row.text("device")].append(position)
    print(f"{'':48}rows", *(f"{name:>16}" for name in ratios))
    for group, positions in sorted(groups.items()):
        errors = (100 * np.abs(each[positions] - 1) for each in ratios.values())
        cells = (f"{each.mean():9.1f} /{np.median(each):5.1f}" for each in errors)
        print(f"{' '.join(group):48}{len(positions):4}", *cells)


def interval_of(ratios):
    return np.quantile(1 / ratios, [0.05, 0.95])


def in_range(ratios, groups):
    """For each row, whether the interval of the other groups' held-out errors holds it."""
    low, high = np.array([interval_of(ratios[groups != group]) for group in groups]).T
    return (low <= 1 / ratios) & (1 / ratios <= high)


def main(recorded):
    runs = Runs(recorded)
    logs = runs.fit(np.ones(len(runs.rows), bool))
    groupings = {
        "family left out": np.array([family_of(row) for row in runs.rows]),
        "card left out": np.array([row.text("device") for row in runs.rows]),
    }
    unseen = {name: runs.held_out(groups) for name, groups in groupings.items()}
    seen = {"priors": 0 * logs, "in the fit": logs}
    report(runs.rows, {k: runs.latencies_us(v) / runs.measured for k, v in seen.items()} | unseen)
    is_step = np.array([row.family == "training" for row in runs.rows])
    for name, groups in groupings.items():
        inside = in_range(unseen[name], groups)
        print(
            f"In range with the {name}: {inside[is_step].mean():.0%} of steps, "
            f"{inside[~is_step].mean():.0%} of inferences."
        )
    interval = interval_of(np.concatenate(list(unseen.values())))
    text = file_text(logs, interval, runs.weighty_families(logs))
    STEP_FIT_FILE.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main(list(recordings(Path(sys.argv[1]))))
