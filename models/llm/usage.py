"""What a step uses, as a vector to add up and interpolate, and the time that it takes."""

from typing import Literal, TypeAlias, get_args

import numpy as np

from xpusim.configs.serving import ServingCosts
from xpusim.models.llm.operators import Part
from xpusim.numerics.arrays import Array

Bound: TypeAlias = Literal["compute", "memory", "link", "launch"]
PARTS: tuple[Part, ...] = get_args(Part)
BOUNDS: tuple[Bound, ...] = get_args(Bound)
# First come a card's seconds, by part and bound. JOULES are those above the idle draw, EAGER counts
# the launches that the host issues one by one, and WORKERS the steps that span several cards.
TIMED = len(PARTS) * len(BOUNDS)
JOULES, LAUNCHES, EAGER, STEPS, WORKERS, SEQUENCES, PROMPTS, SIZE = range(TIMED, TIMED + 8)


def slot(part: Part, bound: Bound) -> int:
    return PARTS.index(part) * len(BOUNDS) + BOUNDS.index(bound)


class Clock:
    """The time of a step under some software. Each method takes one usage, or a row for each.

    A CPU is its own host, so it cannot issue launches while it computes.
    """

    def __init__(self, costs: ServingCosts, host_slowdown: float, is_own_host: bool) -> None:
        self._device, self._host = np.zeros(SIZE), np.zeros(SIZE)
        for part in PARTS:
            start = costs.collective_launch if part == "collectives" else costs.launch
            for bound in BOUNDS:
                self._device[slot(part, bound)] = (
                    start if bound == "launch" else getattr(costs, part)
                )
        us = host_slowdown * 1e-6
        self._issue, self._workers = costs.operator_us * us, costs.workers_us * us
        waits = costs.step_us, costs.sequence_us, costs.prompt_us, costs.operator_us * is_own_host
        self._host[[STEPS, SEQUENCES, PROMPTS, EAGER]] = np.array(waits) * us
        self.request_seconds = costs.request_us * us

    def seconds(self, usage: Array) -> Array:
        beside = np.maximum(usage.T[EAGER] * self._issue, usage.T[WORKERS] * self._workers)
        total: Array = np.maximum(usage @ self._device, beside) + usage @ self._host
        return total

    def device_seconds(self, usage: Array) -> Array:
        """By part and bound, for one usage."""
        return (usage * self._device)[:TIMED].reshape(len(PARTS), len(BOUNDS))
