"""Fitting named figures to measured latencies, by robust least squares.

A figure's value is its starting value, moved by one offset for each group that shares it: all GPUs,
an architecture, a device. Each offset is pulled towards zero, so a group with little data stays
near the wider one.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import exp, log

import numpy as np

from xpusim.configs.kernel_figures import Family
from xpusim.memory.dtypes import Array
from xpusim.studies.samples import Batch

# Figures of a software stack rather than of a spec.
CALL_KEYS = ("before", "after", "kernel")
_HOST_KEYS = ("before", "after", "host.slowdown")
# Errors above this count by their size, not their square, so that outliers do not steer the fit.
_KNEE = 0.03
_STEP = 0.01

Offset = tuple[str, str]  # a figure's key, and the group that the offset is for


@dataclass(frozen=True)
class Figure:
    """One figure as a batch sees it. `pulls` holds how firmly each group's offset is held at 0."""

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
class Problem:
    """A batch, the figures that may move for it, and the weight of each of its rows."""

    batch: Batch
    figures: Sequence[Figure]
    fixed: Mapping[str, float] = field(default_factory=dict)
    weights: Array | float = 1.0

    @property
    def family(self) -> Family:
        return self.batch.family

    def predict(self, offsets: Mapping[Offset, float]) -> Array:
        values = self._values(offsets)
        return self._latency(values, self._kernel(values))

    def slopes(self, offsets: Mapping[Offset, float]) -> tuple[Array, Array]:
        """The predictions, and the slope of their logarithms along each figure."""
        values = self._values(offsets)
        kernel = self._kernel(values)
        base, columns = self._latency(values, kernel), []
        for figure in self.figures:
            moved = values | {figure.key: figure.value(offsets, _STEP)}
            latency = self._latency(
                moved, kernel if figure.key in _HOST_KEYS else self._kernel(moved)
            )
            columns.append(np.log(latency / base) / _STEP)
        return base, np.reshape(columns, (len(columns), len(base))).T

    def _values(self, offsets: Mapping[Offset, float]) -> dict[str, float]:
        return {**self.fixed, **{figure.key: figure.value(offsets) for figure in self.figures}}

    def _kernel(self, values: Mapping[str, float]) -> Array:
        figures = {key: value for key, value in values.items() if key not in CALL_KEYS}
        slowdown = values.get("kernel", 1) if self.batch.spec.kind == "gpu" else 1
        return self.batch.kernel_seconds(figures, slowdown)

    def _latency(self, values: Mapping[str, float], kernel: Array) -> Array:
        """What the timeline makes of one call."""
        slowdown = values.get("host.slowdown", self.batch.spec.host.slowdown)
        before, after = (values.get(key, 0) * slowdown for key in ("before", "after"))
        blocks_host = self.batch.spec.kind == "cpu"
        latency: Array = before + (after + kernel if blocks_host else np.maximum(after, kernel))
        return latency


def fit(
    problems: Sequence[Problem], start: Mapping[Offset, float] | None = None, steps: int = 30
) -> dict[Offset, float]:
    """The offsets that minimise the summed relative error, by Levenberg-Marquardt steps."""
    problems = [problem for problem in problems if np.any(problem.weights)]
    pull_of = {
        (f.key, group): pull for p in problems for f in p.figures for group, pull in f.pulls.items()
    }
    names, pulls = list(pull_of), np.array(list(pull_of.values()))
    index = {name: position for position, name in enumerate(names)}
    x = np.array([(start or {}).get(name, 0.0) for name in names])

    def named(point: Array) -> dict[Offset, float]:
        return dict(zip(names, point.tolist(), strict=True))

    def loss(point: Array) -> float:
        offsets = named(point)
        errors = (
            p.weights * np.hypot(_error(p.predict(offsets), p.batch), _KNEE) for p in problems
        )
        return float(sum(each.sum() for each in errors) + (pulls * point**2).sum() / 2)

    best, damping = loss(x), 1.0
    for _ in range(steps):
        curvature, gradient, offsets = np.diag(pulls), pulls * x, named(x)
        for problem in problems:
            predicted, slopes = problem.slopes(offsets)
            error = _error(predicted, problem.batch)
            weight = problem.weights / np.hypot(error, _KNEE)
            members = [
                (i, index[f.key, group]) for i, f in enumerate(problem.figures) for group in f.pulls
            ]
            local, shared = map(list, zip(*members, strict=True)) if members else ([], [])
            jacobian = slopes[:, local] * (1 + _SKEW * error)[:, None]
            curvature[np.ix_(shared, shared)] += jacobian.T @ (weight[:, None] * jacobian)
            gradient[shared] += jacobian.T @ (weight * error)
        for _ in range(8):
            step = -np.linalg.solve(curvature + damping * np.eye(len(x)), gradient)
            # Reweighting overstates the curvature, so a longer step often does better.
            value, point = min(
                ((loss(p), p) for p in (x + np.clip(step * scale, -1, 1) for scale in (1, 2.5))),
                key=lambda pair: pair[0],
            )
            if value < best:
                break
            damping *= 6
        else:
            break
        gain, best, x, damping = best - value, value, point, damping / 3
        if gain < 5e-5 * best:
            break
    return named(x)


# 0 would fit the error in the logarithm and 1 the relative error, which favours guessing low.
_SKEW = 0.8


def _error(predicted: Array, batch: Batch) -> Array:
    error: Array = ((predicted / batch.measured) ** _SKEW - 1) / _SKEW
    return error
