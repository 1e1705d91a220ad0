"""Fitting named figures to measured latencies, by robust, regularised least squares.

A figure's value is its starting value, moved by one offset for each group that shares it: all GPUs,
an architecture, a device. A penalty on its square holds each offset near zero, so a group with
little data stays near the wider one.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import exp, log
from typing import NamedTuple

import numpy as np

from xpusim.configs import DeviceSpec
from xpusim.configs.stacks import OwnKernel, load_stack
from xpusim.numerics.arrays import Array
from xpusim.studies.samples import Batch, with_figures

# Figures of a software stack rather than of a spec.
CALL_KEYS = ("before", "after", *(f"kernel.{name}" for name in OwnKernel._fields))
_HOST_KEYS = ("before", "after", "host.slowdown")
# Errors above this count by their size, not their square, so that outliers do not steer the fit.
_KNEE = 0.03
_STEP = 0.01
# 0 would fit the error in the logarithm and 1 the relative error, which favours guessing low.
_SKEW = 0.8
_REWEIGHTINGS = 4

Offset = tuple[str, str]  # a figure's key, and the group that the offset is for


@dataclass(frozen=True)
class Figure:
    """One figure as a batch sees it. `pulls` holds the weight of each group's penalty."""

    key: str
    start: float
    pulls: Mapping[str, float]
    most: float | None = None

    def value(self, offsets: Mapping[Offset, float], nudge: float = 0) -> float:
        shift = nudge + sum(offsets.get((self.key, group), 0) for group in self.pulls)
        if self.most is None:
            return self.start * exp(shift)
        share = min(self.start / self.most, 0.99)
        return self.most / (1 + exp(-log(share / (1 - share)) - shift))


@dataclass
class FitProblem:
    """A batch, the figures that may move for it, and the weight of each of its rows."""

    batch: Batch
    figures: Sequence[Figure]
    fixed: Mapping[str, float] = field(default_factory=dict)
    weights: Array | float = 1.0

    def predict(self, offsets: Mapping[Offset, float]) -> Array:
        values = self._values(offsets)
        kernel = self.batch.kernel_seconds(_spec_with(self.batch.spec, values), _own_kernel(values))
        return self._latency(values, kernel)

    def slopes(self, offsets: Mapping[Offset, float]) -> tuple[Array, Array]:
        """The predictions, and the slope of their logarithms along each figure."""
        batch, values = self.batch, self._values(offsets)
        spec = _spec_with(batch.spec, values)
        plans = batch.fastest_plans(spec)
        kernel = batch.kernel_seconds(spec, _own_kernel(values), plans)
        base, columns = self._latency(values, kernel), []
        for figure in self.figures:
            change = {figure.key: figure.value(offsets, _STEP)}
            moved, seconds = values | change, kernel
            if figure.key not in _HOST_KEYS:
                seconds = batch.kernel_seconds(_spec_with(spec, change), _own_kernel(moved), plans)
            columns.append(np.log(self._latency(moved, seconds) / base) / _STEP)
        return base, np.reshape(columns, (len(columns), len(base))).T

    def _values(self, offsets: Mapping[Offset, float]) -> dict[str, float]:
        return {**self.fixed, **{figure.key: figure.value(offsets) for figure in self.figures}}

    def _latency(self, values: Mapping[str, float], kernel: Array) -> Array:
        """What the timeline makes of one call."""
        slowdown = values.get("host.slowdown", self.batch.spec.host.slowdown)
        before, after = (values.get(key, 0) * slowdown for key in ("before", "after"))
        blocks_host = self.batch.spec.kind == "cpu"
        latency: Array = before + (after + kernel if blocks_host else np.maximum(after, kernel))
        return latency


def stack_values(batch: Batch) -> dict[str, float]:
    """The present figures of a batch's stack, for a fit that leaves them fixed."""
    costs = load_stack(batch.spec.host.stack).costs(batch.operator)
    return dict(zip(CALL_KEYS, (costs.before, costs.after, *costs.kernel), strict=True))


def _spec_with(spec: DeviceSpec, values: Mapping[str, float]) -> DeviceSpec:
    return with_figures(spec, {key: value for key, value in values.items() if key not in CALL_KEYS})


def _own_kernel(values: Mapping[str, float]) -> OwnKernel:
    return OwnKernel(*(values.get(f"kernel.{name}", 0) for name in OwnKernel._fields))


class Linearisation(NamedTuple):
    """One device's rows, linearised: log(predicted / measured), and its slopes along `columns`."""

    columns: Array
    slopes: Array
    residuals: Array
    weights: Array

    def loss(self, step: Array) -> float:
        return _loss(self.residuals + self.slopes @ step[self.columns], self.weights)


class Fit:
    """The problems that have any weight, with their offsets laid out as one vector."""

    def __init__(self, problems: Sequence[FitProblem]) -> None:
        self._problems = [problem for problem in problems if np.any(problem.weights)]
        figures = (figure for problem in self._problems for figure in problem.figures)
        pulls = {(f.key, group): pull for f in figures for group, pull in f.pulls.items()}
        self.names, self.pulls = list(pulls), np.array(list(pulls.values()))
        self.point = np.zeros(len(pulls))

    @property
    def offsets(self) -> dict[Offset, float]:
        return self._named(self.point)

    def descend(self, steps: int) -> None:
        """Take Levenberg-Marquardt steps, until they gain next to nothing."""
        best, damping = self._objective(self.point), 3.0
        for _ in range(steps):
            blocks = list(self.linearised().values())
            for _ in range(8):
                point = self.point + np.clip(solve(blocks, self.point, self.pulls, damping), -1, 1)
                if (value := self._objective(point)) < best:
                    break
                damping *= 6
            else:
                return
            gain, best, self.point, damping = best - value, value, point, damping / 3
            if gain < 3e-4 * best:
                return

    def linearised(self) -> dict[str, Linearisation]:
        """The rows of each device, about the present point."""
        offsets, by_device = self.offsets, defaultdict(list)
        for problem in self._problems:
            by_device[problem.batch.spec.name].append(problem)
        index = {name: position for position, name in enumerate(self.names)}
        blocks = {}
        for device, problems in by_device.items():
            slopes, residuals, weights = [], [], []
            for problem in problems:
                predicted, by_figure = problem.slopes(offsets)
                slopes.append(np.zeros((len(predicted), len(index))))
                for figure, column in zip(problem.figures, by_figure.T, strict=True):
                    shared = [index[figure.key, group] for group in figure.pulls]
                    slopes[-1][:, shared] = column[:, None]
                residuals.append(np.log(predicted / problem.batch.measured))
                weights.append(np.broadcast_to(problem.weights, len(predicted)))
            stacked = np.concatenate(slopes)
            columns = np.flatnonzero(stacked.any(axis=0))
            blocks[device] = Linearisation(
                columns, stacked[:, columns], np.concatenate(residuals), np.concatenate(weights)
            )
        return blocks

    def _named(self, point: Array) -> dict[Offset, float]:
        return dict(zip(self.names, point.tolist(), strict=True))

    def _objective(self, point: Array) -> float:
        offsets = self._named(point)
        losses = (
            _loss(np.log(p.predict(offsets) / p.batch.measured), p.weights) for p in self._problems
        )
        return sum(losses) + float(self.pulls @ point**2) / 2


def solve(blocks: Sequence[Linearisation], point: Array, pulls: Array, damping: float = 0) -> Array:
    """The step that is best for the linearised rows, by iteratively reweighted least squares."""
    step = np.zeros(len(point))
    for _ in range(_REWEIGHTINGS):
        curvature, gradient = np.diag(pulls + damping), pulls * (point + step) + damping * step
        for columns, slopes, residuals, weights in blocks:
            error = _error(residuals + slopes @ step[columns])
            growth, weight = 1 + _SKEW * error, weights / np.hypot(error, _KNEE)
            scaled = slopes * (growth * np.sqrt(weight))[:, None]
            curvature[np.ix_(columns, columns)] += scaled.T @ scaled
            gradient[columns] += slopes.T @ (weight * growth * error)
        step = step - np.linalg.solve(curvature, gradient)
    return step


def fit(problems: Sequence[FitProblem], steps: int = 30) -> dict[Offset, float]:
    """The offsets that minimise the summed relative error. A fit always starts from zero."""
    fitting = Fit(problems)
    fitting.descend(steps)
    return fitting.offsets


def _error(log_ratio: Array) -> Array:
    error: Array = np.expm1(_SKEW * log_ratio) / _SKEW
    return error


def _loss(log_ratio: Array, weights: Array | float) -> float:
    return float(np.sum(weights * np.hypot(_error(log_ratio), _KNEE)))
