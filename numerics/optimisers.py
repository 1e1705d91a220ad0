"""One step of each optimiser, as Paddle defines it. Each returns the new parameters first."""

from typing import NamedTuple

import numpy as np

from xpusim.numerics.arrays import Array

Scalar = Array | float


class Adam(NamedTuple):
    """`power1` and `power2` are the betas to the power of the step's number."""

    beta1: float
    beta2: float
    epsilon: float
    decay: float = 0

    def direction(
        self, p: Array, g: Array, m: Array, v: Array, power1: Scalar, power2: Scalar
    ) -> tuple[Array, Array, Array]:
        m = self.beta1 * m + (1 - self.beta1) * g
        v = self.beta2 * v + (1 - self.beta2) * g * g
        change = m / (1 - power1) / (np.sqrt(v / (1 - power2)) + self.epsilon)
        return change + self.decay * p if self.decay else change, m, v

    def step(
        self, p: Array, g: Array, m: Array, v: Array, power1: Scalar, power2: Scalar, rate: Scalar
    ) -> tuple[Array, Array, Array]:
        change, m, v = self.direction(p, g, m, v, power1, power2)
        return p - rate * change, m, v

    def lamb(
        self, p: Array, g: Array, m: Array, v: Array, power1: Scalar, power2: Scalar, rate: Scalar
    ) -> tuple[Array, Array, Array]:
        change, m, v = self.direction(p, g, m, v, power1, power2)
        size, stride = np.linalg.norm(p), np.linalg.norm(change)
        return p - rate * (size / stride if size and stride else 1) * change, m, v


def momentum(
    p: Array, g: Array, v: Array, rate: Scalar, *, mu: float, decay: float, nesterov: bool
) -> tuple[Array, Array]:
    g = g + decay * p if decay else g
    v = mu * v + g
    return p - rate * (g + mu * v if nesterov else v), v


class Lars(NamedTuple):
    mu: float
    coefficient: float
    epsilon: float
    rescale: float
    decay: float

    def step(
        self, p: Array, g: Array, v: Array, rate: Array, master: Array | None
    ) -> tuple[Array, Array, Array]:
        """The parameters come again last, for the master copy."""
        p, g = p if master is None else master, g * self.rescale
        size, slope = np.linalg.norm(p), np.linalg.norm(g)
        if self.decay > 0 and size and slope:
            rate = rate * self.coefficient * size / (slope + self.decay * size + self.epsilon)
        v = self.mu * v + rate * (g + self.decay * p)
        return p - v, v, p - v


def warmed_decay(step: int, warmup: int, total: int, base: float, end: float) -> float:
    """A learning rate that rises in a line to `base`, then falls in a parabola to `end`."""
    if step <= warmup:
        return base * step / max(warmup, 1)
    return end + (base - end) * (max(total - step, 0) / max(total - warmup, 1)) ** 2
