"""The traces of a large grid's programs, from running a few of them."""

from collections.abc import Callable, Hashable
from itertools import pairwise, product
from math import prod

import numpy as np

from xpusim.numerics.arrays import Array, Shape

# Programs that are run from the start of each axis, spread along it, and at random as a test.
_LEADING, _SPREAD, _TESTS = 64, 16, 32
# A grid that is too irregular for this many is left to as many more, drawn at random.
_MOST_PROGRAMS = 2048
_MOST_WAVES = 8


def window_of(grid: Shape, wave: int) -> int:
    """The programs that run first: a wave to fill the caches, and one to show how those serve.

    A program may share data with its neighbours on the second axis, so it takes in three rows if
    that needs only a few waves.
    """
    waves = -(-3 * grid[0] // wave) + 1
    return wave * (
        max(2, waves) if len(grid) > 1 and 3 * grid[0] > wave and waves <= _MOST_WAVES else 2
    )


def is_worth_sampling(grid: Shape, window: int) -> bool:
    return prod(grid) > 3 * window // 2 + 4 * _LEADING


class Sampler:
    """`run` takes a program's number, and gives its trace's. `traces` has those that have run.

    Programs tend to differ by one axis at a time: the last is short, or they grow along it, or
    they repeat. So each axis's positions are sorted into classes, and one program is run for each
    combination of those.
    """

    def __init__(self, grid: Shape, run: Callable[[int], int]) -> None:
        self._grid, self._run, self._total = grid, run, prod(grid)
        self._steps = [prod(grid[:axis]) for axis in range(len(grid))]
        self._random = np.random.default_rng(0)
        self.traces: dict[int, int] = {}
        self._limit = 0

    def trace(self, number: int) -> int:
        if number not in self.traces:
            self.traces[number] = self._run(number)
        return self.traces[number]

    def whole_grid(self) -> Array:
        for corner in product(*({0, size - 1} for size in self._grid)):
            self.trace(self._number(corner))
        self._limit = len(self.traces) + _MOST_PROGRAMS
        trace_of = self._by_classes()
        if trace_of is not None:
            for number in self._random.integers(self._total, size=_TESTS).tolist():
                self.trace(number)
        if trace_of is None or trace_of[list(self.traces)].tolist() != list(self.traces.values()):
            trace_of = self._by_strata()
            trace_of[list(self.traces)] = list(self.traces.values())
        return trace_of

    def _number(self, ids: Shape) -> int:
        return sum(at * step for at, step in zip(ids, self._steps, strict=True))

    def _by_classes(self) -> Array | None:
        firsts, classes = [], []
        for axis in range(len(self._grid)):
            if (labels := self._labels(axis)) is None:
                return None
            _, first, which = np.unique(labels, return_index=True, return_inverse=True)
            firsts.append(first.tolist())
            classes.append(which)
        if prod(map(len, firsts)) > _MOST_PROGRAMS:
            return None
        table = np.array([self.trace(self._number(ids)) for ids in product(*firsts)], np.int32)
        return table.reshape(*map(len, firsts)).T[np.ix_(*classes[::-1])].ravel()

    def _labels(self, axis: int) -> Array | None:
        """Two positions are alike if they are so at both ends of the other axes."""
        size, step, known = self._grid[axis], self._steps[axis], dict[Hashable, int]()
        far = self._total - 1 - (size - 1) * step

        def label(at: int) -> int:
            return known.setdefault(
                (self.trace(at * step), self.trace(far + at * step)), len(known)
            )

        leading = min(size, _LEADING)
        while (
            axis == 0 and leading < size and leading in self.traces and far + leading in self.traces
        ):
            leading += 1
        labels = np.empty(size, np.int32)
        labels[:leading] = [label(at) for at in range(leading)]
        if leading == size:
            return labels
        anchors = np.linspace(leading - 1, size - 2, _SPREAD).astype(int).tolist()
        if (period := _period(labels[1:leading])) > 1:
            labels[1:] = np.resize(labels[1 : 1 + period], size - 1)
            if all(labels[at] == label(at) for at in anchors):
                labels[-1] = label(size - 1)
                return labels
        pending = list(pairwise([*anchors, size - 1]))
        while pending and len(self.traces) < self._limit:
            low, high = pending.pop()
            if high - low <= 1 or label(low) == label(high):
                labels[low:high], labels[high] = label(low), label(high)
            else:
                pending += [(low, (low + high) // 2), ((low + high) // 2, high)]
        return None if pending else labels

    def _by_strata(self) -> Array:
        """Each program that is drawn stands for its stretch of the grid."""
        edges = np.linspace(0, self._total, min(self._total, _MOST_PROGRAMS) + 1).astype(int)
        drawn = self._random.integers(edges[:-1], edges[1:])
        return np.repeat(
            np.array([self.trace(each) for each in drawn.tolist()], np.int32), np.diff(edges)
        )


def _period(labels: Array) -> int:
    """0 unless they repeat."""
    periods = np.flatnonzero(labels[1 : len(labels) // 2 + 1] == labels[0]) + 1
    return next((int(each) for each in periods if (labels[each:] == labels[:-each]).all()), 0)
