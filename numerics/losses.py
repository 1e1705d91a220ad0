"""Losses and their gradients, as Paddle's CPU kernels define them."""

import numpy as np

from xpusim.numerics.arrays import Array
from xpusim.numerics.pointwise import sigmoid, softplus
from xpusim.numerics.rows import log_softmax

# Paddle's floor under a logarithm in bce_loss, and its stand-in for infinity in cross-entropies.
_LOG_FLOOR, _TOLERABLE = -100, 1e20


def bce(p: Array, label: Array) -> Array:
    hit, miss = (np.maximum(log, _LOG_FLOOR) for log in (np.log(p), np.log1p(-p)))
    return np.asarray((label - 1) * miss - label * hit)


def bce_slope(p: Array, label: Array) -> Array:
    return np.asarray((p - label) / np.maximum(p * (1 - p), 1e-12))


def logistic(x: Array, label: Array, weight: Array | None = None) -> Array:
    """`bce` of sigmoid(x). The weight is 1 + label * (w - 1), for a weight w of positives."""
    return np.asarray((1 - label) * x + (1 if weight is None else weight) * softplus(-x))


def logistic_slope(x: Array, label: Array, weight: Array | None = None) -> Array:
    return np.asarray(1 - label - (1 if weight is None else weight) * sigmoid(-x))


def surprise(p: Array) -> Array:
    """-log(p), finite at 0."""
    return np.asarray(np.minimum(-np.log(p), _TOLERABLE))


def ctc(logits: Array, labels: Array, blank: int) -> tuple[float, Array]:
    """One sequence's loss for logits [steps, classes], and its gradient with respect to them.

    Where no path spells the labels both are 0, as in warp-ctc.
    """
    if not len(logits):
        return 0, logits
    log_p = log_softmax(logits.astype(np.float64), 1)
    states = np.full(2 * len(labels) + 1, blank)
    states[1::2] = labels
    emitted = log_p[:, states]
    arriving = _arrivals(emitted, states)
    leaving = _arrivals(emitted[::-1, ::-1], states[::-1])[::-1, ::-1]
    through = arriving + emitted + leaving
    total = np.logaddexp.reduce(through[0])
    if total == -np.inf:
        return 0, np.zeros_like(logits)
    gradient = np.exp(log_p)
    np.subtract.at(gradient.T, states, np.exp(through - total).T)
    return -total, gradient


def _arrivals(emitted: Array, states: Array) -> Array:
    """The log of the probability of coming to each state at each step, before it emits."""
    found = np.full(emitted.shape, -np.inf)
    found[0, :2] = 0
    # A blank may be skipped only between two different labels.
    skip = np.where(states[2:] != states[:-2], 0, -np.inf)
    for step in range(1, len(found)):
        before, now = found[step - 1] + emitted[step - 1], found[step]
        now[:] = before
        now[1:] = np.logaddexp(now[1:], before[:-1])
        now[2:] = np.logaddexp(now[2:], before[:-2] + skip)
    return found
