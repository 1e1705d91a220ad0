"""Fitting named parameters to measured latencies, by robust, regularised least squares.

A parameter's value is its prior, moved by one offset for each group that shares it: all GPUs, an
architecture, a device. L2 regularisation holds each offset near zero, so a group with little data
stays near the wider one.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import exp, log
from typing import Any

import numpy as np
from scipy.optimize import least_squares

from xpusim.configs import DeviceSpec
from xpusim.configs.stacks import OwnKernel, load_stack
from xpusim.numerics.arrays import Array
from xpusim.studies.samples import Batch, with_figures

# Parameters of a software stack rather than of a spec.
CALL_KEYS = ("before", "after", *(f"kernel.{name}" for name in OwnKernel._fields))
_HOST_KEYS = ("before", "after", "host.slowdown")
# Errors above this count by their size, not their square, so that outliers do not steer the fit.
_KNEE = 0.03
_STEP = 0.01
# 0 would fit the error in the logarithm and 1 the relative error, which favours guessing low.
_SKEW = 0.8
# The trust region's first radius, in offsets. The priors are far off, so small steps waste time.
_FIRST_RADIUS = 3
# A fit ends once a step gains less than this share of the objective.
_TOLERANCE = 3e-4

Offset = tuple[str, str]  # a parameter's key, and the group that the offset is for


@dataclass(frozen=True)
class Parameter:
    """A value to be fitted, with the regularisation weight of each group that may offset it."""

    key: str
    start: float
    regularisation: Mapping[str, float]
    most: float | None = None

    def value(self, offsets: Mapping[Offset, float], nudge: float = 0) -> float:
        shift = nudge + sum(offsets.get((self.key, group), 0) for group in self.regularisation)
        if self.most is None:
            return self.start * exp(shift)
        share = min(self.start / self.most, 0.99)
        return self.most / (1 + exp(-log(share / (1 - share)) - shift))


@dataclass
class FitProblem:
    """A batch, the parameters that may move for it, and the rows that a fit may not see."""

    batch: Batch
    parameters: Sequence[Parameter]
    fixed: Mapping[str, float] = field(default_factory=dict)
    held_out: Array | bool = False

    def predict(self, offsets: Mapping[Offset, float]) -> Array:
        values = self._values(offsets)
        kernel = self.batch.kernel_seconds(_spec_with(self.batch.spec, values), _own_kernel(values))
        return self._latency(values, kernel)

    def jacobian(self, offsets: Mapping[Offset, float]) -> tuple[Array, Array]:
        """The predictions, and the derivatives of their logarithms by each parameter's offset."""
        batch, values = self.batch, self._values(offsets)
        spec = _spec_with(batch.spec, values)
        plans = batch.fastest_plans(spec)
        kernel = batch.kernel_seconds(spec, _own_kernel(values), plans)
        base, columns = self._latency(values, kernel), []
        for parameter in self.parameters:
            change = {parameter.key: parameter.value(offsets, _STEP)}
            moved, seconds = values | change, kernel
            if parameter.key not in _HOST_KEYS:
                seconds = batch.kernel_seconds(_spec_with(spec, change), _own_kernel(moved), plans)
            columns.append(np.log(self._latency(moved, seconds) / base) / _STEP)
        return base, np.reshape(columns, (len(columns), len(base))).T

    def _values(self, offsets: Mapping[Offset, float]) -> dict[str, float]:
        return {
            **self.fixed,
            **{parameter.key: parameter.value(offsets) for parameter in self.parameters},
        }

    def _latency(self, values: Mapping[str, float], kernel: Array) -> Array:
        """What the timeline makes of one call."""
        slowdown = values.get("host.slowdown", self.batch.spec.host.slowdown)
        before, after = (values.get(key, 0) * slowdown for key in ("before", "after"))
        blocks_host = self.batch.spec.kind == "cpu"
        latency: Array = before + (after + kernel if blocks_host else np.maximum(after, kernel))
        return latency


def stack_values(batch: Batch) -> dict[str, float]:
    """The present parameters of a batch's stack, for a fit that leaves them fixed."""
    costs = load_stack(batch.spec.host.stack).costs(batch.operator)
    return dict(zip(CALL_KEYS, (costs.before, costs.after, *costs.kernel), strict=True))


def _spec_with(spec: DeviceSpec, values: Mapping[str, float]) -> DeviceSpec:
    return with_figures(spec, {key: value for key, value in values.items() if key not in CALL_KEYS})


def _own_kernel(values: Mapping[str, float]) -> OwnKernel:
    return OwnKernel(*(values.get(f"kernel.{name}", 0) for name in OwnKernel._fields))


class Fit:
    """A minimisation of the rows' robust loss and the offsets' penalty, which starts from zero.

    `point` holds the offsets that `names` lists, and `devices` names the device of each row.
    """

    def __init__(self, problems: Sequence[FitProblem]) -> None:
        parameters = (parameter for problem in problems for parameter in problem.parameters)
        weights = {(p.key, group): w for p in parameters for group, w in p.regularisation.items()}
        self.names, self.regularisation = list(weights), np.array(list(weights.values()))
        self.point = np.zeros(len(weights))
        masks = ((p, ~np.broadcast_to(p.held_out, len(p.batch.rows))) for p in problems)
        self._seen = [(problem, seen) for problem, seen in masks if seen.any()]
        self.devices = np.array([p.batch.spec.name for p, seen in self._seen for _ in seen[seen]])
        self._linearised: dict[bytes, tuple[Array, Array]] = {}

    @property
    def offsets(self) -> dict[Offset, float]:
        return self._named(self.point)

    def minimise(self, tries: int) -> None:
        """Move `point` downhill, trying at most so many points."""
        if not self._seen:
            return
        rows, penalty = len(self.devices), np.diag(np.sqrt(self.regularisation))

        def loss(squares: Array) -> Array:
            """The loss and two derivatives. A built-in loss would soften the penalty too."""
            terms = np.array([squares, np.ones_like(squares), np.zeros_like(squares)])
            size = np.sqrt(squares[:rows] + _KNEE**2)
            # Half the true second derivative, which would leave outliers no curvature at all.
            terms[:, :rows] = 2 * size, 1 / size, -0.25 / size**3
            return terms

        def residuals(point: Array) -> Array:
            offsets = self._named(point)
            ratios = [(p.predict(offsets) / p.batch.measured)[seen] for p, seen in self._seen]
            return np.concatenate([_error(np.log(np.concatenate(ratios))), penalty @ point])

        def jacobian(point: Array) -> Array:
            log_ratios, of_logs = self.linearised(point)
            return np.vstack([of_logs * np.exp(_SKEW * log_ratios)[:, None], penalty])

        options: dict[str, Any] = {"loss": loss, "ftol": _TOLERANCE, "x_scale": _FIRST_RADIUS}
        self.point = least_squares(residuals, self.point, jacobian, max_nfev=tries, **options).x

    def linearised(self, point: Array) -> tuple[Array, Array]:
        """Each row's log(predicted / measured), and their Jacobian, which is slow to find."""
        if point.tobytes() not in self._linearised:
            offsets, log_ratios, blocks = self._named(point), [], []
            index = {name: position for position, name in enumerate(self.names)}
            for problem, seen in self._seen:
                predicted, by_parameter = problem.jacobian(offsets)
                block = np.zeros((len(predicted), len(point)))
                for each, column in zip(problem.parameters, by_parameter.T, strict=True):
                    for group in each.regularisation:
                        block[:, index[each.key, group]] = column
                log_ratios.append(np.log(predicted / problem.batch.measured)[seen])
                blocks.append(block[seen])
            self._linearised = {point.tobytes(): (np.concatenate(log_ratios), np.vstack(blocks))}
        return self._linearised[point.tobytes()]

    def _named(self, point: Array) -> dict[Offset, float]:
        return dict(zip(self.names, point.tolist(), strict=True))


def fit(problems: Sequence[FitProblem]) -> dict[Offset, float]:
    """The offsets that minimise the summed relative error."""
    fitting = Fit(problems)
    fitting.minimise(tries=60)
    return fitting.offsets


def robust_loss(log_ratios: Array) -> tuple[Array, Array]:
    """Each row's pseudo-Huber loss, and its derivative."""
    errors = _error(log_ratios)
    loss = np.hypot(errors, _KNEE)
    return loss, errors * (1 + _SKEW * errors) / loss


def _error(log_ratios: Array) -> Array:
    errors: Array = np.expm1(_SKEW * log_ratios) / _SKEW
    return errors
