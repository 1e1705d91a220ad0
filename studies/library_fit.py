"""Fitting the coefficients of a family of library kernels, such as attention, to measured rows."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import exp
from typing import TypeAlias

import numpy as np

from xpusim.configs.stacks import load_stack
from xpusim.numerics.arrays import Array
from xpusim.studies.holdout import Residual, fold_of
from xpusim.studies.samples import Batch

# A factor on a coefficient is named by the coefficient, a scope and its label.
Factor: TypeAlias = tuple[str, str, str]
# Their logarithms.
Factors: TypeAlias = Mapping[Factor, float]

# Errors beyond this count for less, so that a library's odd choices of kernel do not lead the fit.
_ROBUST = 0.07
_STEP, _ITERATIONS = 1e-4, 30


@dataclass(frozen=True)
class LibraryFit:
    """`pull` says how hard each scope's factors are pulled towards 1.

    `kernel_seconds(batch, costs)` is given a row of trials for each coefficient, of which the first
    changes nothing, and gives each measured row's time on the device under each trial.
    """

    priors: Mapping[str, float]
    pull: Mapping[str, float]
    factors_of: Callable[[Batch], list[Factor]]
    kernel_seconds: Callable[[Batch, Array], Array]

    def _log_seconds(self, batch: Batch, offsets: Array) -> Array:
        """For each row: with no change, then with a small one to each coefficient in turn."""
        trials = offsets[:, None] + _STEP * np.eye(len(offsets), len(offsets) + 1, 1)
        priors = np.array(list(self.priors.values()))
        kernel = self.kernel_seconds(batch, priors[:, None] * np.exp(trials))
        call = load_stack(batch.spec.host.stack).costs(batch.operator)
        host = batch.spec.host.slowdown
        logs: Array = np.log(call.before * host + np.maximum(call.after * host, kernel))
        return logs

    def predict(self, batch: Batch, factors: Factors) -> Array:
        offsets = dict.fromkeys(self.priors, 0.0)
        for name in self.factors_of(batch):
            offsets[name[0]] += factors.get(name, 0)
        return np.exp(self._log_seconds(batch, np.array(list(offsets.values())))[:, 0])

    def fit(self, batches: Sequence[Batch], kept: Sequence[Array] | None = None) -> Factors:
        """From the priors, on the rows of each batch that are `kept`, or on all."""
        masks = kept or [np.ones(len(batch.rows), bool) for batch in batches]
        used = [(batch, mask) for batch, mask in zip(batches, masks, strict=True) if mask.any()]
        names = sorted({name for batch, _ in used for name in self.factors_of(batch)})
        keys, pull = list(self.priors), np.array([self.pull[scope] for _, scope, _ in names])
        # For each batch, which factors add up to each of its coefficients.
        sums = [np.zeros((len(keys), len(names))) for _ in used]
        for (batch, _), matrix in zip(used, sums, strict=True):
            for name in self.factors_of(batch):
                matrix[keys.index(name[0]), names.index(name)] = 1

        def linearised(x: Array) -> tuple[Array, Array]:
            errors, slopes = [], []
            for (batch, mask), matrix in zip(used, sums, strict=True):
                logs = self._log_seconds(batch, matrix @ x)[mask]
                errors.append(logs[:, 0] - np.log(batch.measured[mask]))
                slopes.append((logs[:, 1:] - logs[:, :1]) / _STEP @ matrix)
            return np.concatenate(errors), np.concatenate(slopes)

        def loss(x: Array, errors: Array) -> float:
            return float(2 * _ROBUST * np.hypot(_ROBUST, errors).sum() + np.square(pull * x).sum())

        # Levenberg-Marquardt on reweighted rows: the normal equations are small and quick to solve.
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

    def residuals_without(self, batches: Sequence[Batch], part: int | str) -> list[Residual]:
        """Fit from the start without one fold of shapes, or one card, and predict that part."""
        hidden = [
            np.array([part in (batch.spec.name, fold_of(row)) for row in batch.rows])
            for batch in batches
        ]
        factors = self.fit(batches, [~mask for mask in hidden])
        return [
            Residual(row, batch.spec.name, batch.spec.host.stack, signatures, part, float(ratio))
            for batch, mask in zip(batches, hidden, strict=True)
            for row, signatures, ratio, is_hidden in zip(
                batch.rows,
                batch.signatures,
                batch.measured / self.predict(batch, factors),
                mask,
                strict=True,
            )
            if is_hidden
        ]

    def coefficient_tables(self, factors: Factors) -> dict[str, dict[str, float]]:
        """By table of the fitted file: the values for all kernels, and the factors other than 1."""
        tables: dict[str, dict[str, float]] = defaultdict(dict)
        for (key, scope, label), offset in factors.items():
            if scope == "all" or abs(offset) > 1e-3:
                value = exp(offset) * (self.priors[key] if scope == "all" else 1)
                tables[f'{scope}."{label}"'][key] = float(f"{value:.4g}")
        return dict(sorted(tables.items()))
