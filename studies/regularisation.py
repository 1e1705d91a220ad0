"""Choosing how firmly offsets are held at zero, from a fit's own rows and no others."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from xpusim.numerics.arrays import Array
from xpusim.studies.fitting import Fit, FitProblem, Offset, solve

# What the weights of a device's offsets, and of those that several devices share, may be scaled by.
_DEVICE_SCALES, _SHARED_SCALES = (0.1, 1, 10), (0.3, 1, 3)
_SHARED_LEVELS = ("memory", "architecture", "lanes")
_STEPS_BEFORE, _STEPS_AFTER = 6, 10


def fit_for_new_devices(problems: Sequence[FitProblem]) -> dict[Offset, float]:
    """Fit with the penalties under which the other GPUs best predict each one left out.

    That inner cross-validation uses the linearised rows, since real refits would take hours.
    """
    fit = Fit(problems)
    fit.descend(_STEPS_BEFORE)
    gpus = {problem.batch.spec.name for problem in problems if problem.batch.spec.kind == "gpu"}
    blocks = {name: block for name, block in fit.linearised().items() if name in gpus}
    levels = np.array([group.partition(".")[0] for _, group in fit.names])
    own = np.array([group.removeprefix("device.") in gpus for _, group in fit.names])

    def error_on_new_devices(pulls: Array) -> float:
        total = 0.0
        for name, block in blocks.items():
            others = [each for other, each in blocks.items() if other != name]
            total += block.loss(solve(others, fit.point, pulls)) / block.weights.sum()
        return total

    candidates = (
        fit.pulls * np.where(own, device, np.where(np.isin(levels, _SHARED_LEVELS), shared, 1))
        for device, shared in product(_DEVICE_SCALES, _SHARED_SCALES)
    )
    fit.pulls = min(candidates, key=error_on_new_devices)
    fit.descend(_STEPS_AFTER)
    return fit.offsets
