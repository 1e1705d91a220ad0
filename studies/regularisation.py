"""Choosing the regularisation weights by cross-validation, from a fit's own rows and no others."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import csr_array

from xpusim.numerics.arrays import Array
from xpusim.studies.fitting import Fit, FitProblem, Offset, robust_loss

# What the weights of a device's offsets, and of those that several devices share, may be scaled by.
_DEVICE_SCALES, _SHARED_SCALES = (0.1, 1, 10), (0.3, 1, 3)
_SHARED_LEVELS = ("memory", "architecture", "lanes")
_TRIES_BEFORE, _TRIES_AFTER = 7, 11
_INNER_STEPS = 4


def fit_for_new_devices(problems: Sequence[FitProblem]) -> dict[Offset, float]:
    """Fit with the weights under which the other GPUs best predict each one left out."""
    fit = Fit(problems)
    fit.minimise(_TRIES_BEFORE)
    gpus = {problem.batch.spec.name for problem in problems if problem.batch.spec.kind == "gpu"}
    levels = np.array([group.partition(".")[0] for _, group in fit.names])
    own = np.array([group.removeprefix("device.") in gpus for _, group in fit.names])
    candidates = [
        fit.regularisation
        * np.where(own, device, np.where(np.isin(levels, _SHARED_LEVELS), shared, 1))
        for device, shared in product(_DEVICE_SCALES, _SHARED_SCALES)
    ]
    log_ratios, jacobian = fit.linearised(fit.point)
    losses = np.zeros(len(candidates))
    for gpu in sorted(gpus.intersection(fit.devices)):
        hidden = fit.devices == gpu
        steps = _linear_refits(log_ratios[~hidden], jacobian[~hidden], fit.point, candidates)
        loss, _ = robust_loss(log_ratios[hidden] + steps @ jacobian[hidden].T)
        losses += loss.mean(axis=1)
    fit.regularisation = candidates[losses.argmin()]
    fit.minimise(_TRIES_AFTER)
    return fit.offsets


def _linear_refits(log_ratios: Array, dense: Array, point: Array, choices: list[Array]) -> Array:
    """For each choice of weights, the best step for linearised rows. Real refits take hours."""
    jacobian = csr_array(dense)
    curvature = dense.T @ (dense / robust_loss(log_ratios)[0][:, None])

    def objective(step: Array, weights: Array) -> tuple[float, Array]:
        loss, derivative = robust_loss(log_ratios + jacobian @ step)
        penalty = weights * (point + step)
        return loss.sum() + penalty @ (point + step) / 2, derivative @ jacobian + penalty

    steps = []
    for weights in choices:
        inverse = np.linalg.inv(curvature + np.diag(weights))
        options: Any = {"maxiter": _INNER_STEPS, "hess_inv0": (inverse + inverse.T) / 2}
        steps.append(minimize(objective, 0 * point, (weights,), jac=True, options=options).x)
    return np.array(steps)
