"""Fitting the attention kernels' coefficients to measured layers."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from math import exp
from typing import TypeAlias, cast

import numpy as np

from xpusim.configs.attention import KernelCosts, KernelName
from xpusim.configs.stacks import load_stack
from xpusim.numerics.arrays import Array
from xpusim.sim.costs.kinds.gpu.attention import fused, kernel_for
from xpusim.sim.costs.kinds.gpu.machine import GPU
from xpusim.sim.machine import describe
from xpusim.sim.work import Attention
from xpusim.studies.holdout import Residual, fold_of
from xpusim.studies.samples import Batch

# The logarithm of a factor on a coefficient, by the coefficient, a scope and its label.
Factors: TypeAlias = Mapping[tuple[str, str, str], float]

_KEYS = KernelCosts._fields
_PRIORS = np.array(KernelCosts())
# How hard each scope's factors are pulled towards 1.
_PULL = {"all": 0.1, "generation": 0.4, "library": 0.4, "kernel": 0.4}
# The first follows the card's memory. The others rest on too few rows to tell kernels apart.
_SHARED_BY_ALL = ("read_recovery",)
_BY_LIBRARY = ("fp8_efficiency", "exposed", "sequence_cycles", "cast_efficiency")
# Errors beyond this count for less, so that a library's odd choices of kernel do not lead the fit.
_ROBUST = 0.07
_STEP, _ITERATIONS = 1e-4, 30
# No change, then a small one to each coefficient in turn.
_TRIALS = np.exp(_STEP * np.eye(len(_KEYS), len(_KEYS) + 1, 1))


def _launch(batch: Batch) -> tuple[GPU, Attention]:
    return cast(GPU, describe(batch.spec)), cast(Attention, batch.launches[0][0])


def kernel_of(batch: Batch) -> KernelName:
    return kernel_for(*_launch(batch))


def _factors_of(batch: Batch) -> list[tuple[str, str, str]]:
    return [
        (key, scope, label)
        for key in _KEYS
        for scope, label in kernel_of(batch).groups().items()
        if scope == "all" or key not in _SHARED_BY_ALL
        if scope != "kernel" or key not in _BY_LIBRARY
    ]


def _log_seconds(batch: Batch, offsets: Array) -> Array:
    """For each row, under each of the trials."""
    costs = KernelCosts(*((_PRIORS * np.exp(offsets))[:, None] * _TRIALS))
    kernel = fused(*_launch(batch), batch.launches[0][1], costs).finalize()
    call, host = load_stack(batch.spec.host.stack).costs(batch.operator), batch.spec.host.slowdown
    logs: Array = np.log(call.before * host + np.maximum(call.after * host, kernel))
    return logs


def predict(batch: Batch, factors: Factors) -> Array:
    offsets = np.zeros(len(_KEYS))
    for name in _factors_of(batch):
        offsets[_KEYS.index(name[0])] += factors.get(name, 0)
    return np.exp(_log_seconds(batch, offsets)[:, 0])


def fit(batches: Sequence[Batch], kept: Sequence[Array] | None = None) -> Factors:
    """From the priors, on the rows of each batch that are `kept`, or on all."""
    masks = kept or [np.ones(len(batch.rows), bool) for batch in batches]
    used = [(batch, mask) for batch, mask in zip(batches, masks, strict=True) if mask.any()]
    names = sorted({name for batch, _ in used for name in _factors_of(batch)})
    pull = np.array([_PULL[scope] for _, scope, _ in names])
    # For each batch, which factors add up to each of its coefficients.
    sums = [np.zeros((len(_KEYS), len(names))) for _ in used]
    for (batch, _), matrix in zip(used, sums, strict=True):
        for name in _factors_of(batch):
            matrix[_KEYS.index(name[0]), names.index(name)] = 1

    def linearised(x: Array) -> tuple[Array, Array]:
        errors, slopes = [], []
        for (batch, mask), matrix in zip(used, sums, strict=True):
            logs = _log_seconds(batch, matrix @ x)[mask]
            errors.append(logs[:, 0] - np.log(batch.measured[mask]))
            slopes.append((logs[:, 1:] - logs[:, :1]) / _STEP @ matrix)
        return np.concatenate(errors), np.concatenate(slopes)

    def loss(x: Array, errors: Array) -> float:
        return float(2 * _ROBUST * np.hypot(_ROBUST, errors).sum() + np.square(pull * x).sum())

    # Levenberg-Marquardt on reweighted rows: the normal equations are small, and quick to solve.
    x, damping = np.zeros(len(names)), 1.0
    errors, slopes = linearised(x)
    for _ in range(_ITERATIONS):
        weighted = slopes.T * (_ROBUST / np.hypot(_ROBUST, errors))
        curvature = weighted @ slopes + np.diag(pull**2 + damping)
        trial = x - np.linalg.solve(curvature, weighted @ errors + pull**2 * x)
        found = linearised(trial)
        if loss(trial, found[0]) < loss(x, errors):
            x, (errors, slopes), damping = trial, found, damping / 3
        else:
            damping *= 5
    return dict(zip(names, x.tolist(), strict=True))


def residuals_without(batches: Sequence[Batch], part: int | str) -> list[Residual]:
    """Fit from the start without one fold of shapes, or one card, and predict that part."""
    hidden = [
        np.array([part in (batch.spec.name, fold_of(row)) for row in batch.rows])
        for batch in batches
    ]
    factors = fit(batches, [~mask for mask in hidden])
    return [
        Residual(row, batch.spec.name, batch.spec.host.stack, signatures, part, float(ratio))
        for batch, mask in zip(batches, hidden, strict=True)
        for row, signatures, ratio, is_hidden in zip(
            batch.rows,
            batch.signatures,
            batch.measured / predict(batch, factors),
            mask,
            strict=True,
        )
        if is_hidden
    ]


def coefficient_tables(factors: Factors) -> dict[str, dict[str, float]]:
    """By table of the fitted file: the values for all kernels, and the factors that are not 1."""
    tables: dict[str, dict[str, float]] = defaultdict(dict)
    for (key, scope, label), offset in factors.items():
        if scope == "all" or abs(offset) > 1e-3:
            value = exp(offset) * (_PRIORS[_KEYS.index(key)] if scope == "all" else 1)
            tables[f'{scope}."{label}"'][key] = float(f"{value:.4g}")
    return dict(sorted(tables.items()))
