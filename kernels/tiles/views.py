"""The elements of a storage that belong to one argument, which may be a strided view of it."""

from functools import cached_property

import numpy as np

from xpusim.kernels.tiles.memories import VERBS, ElementAccess, Memory
from xpusim.kernels.tiles.running import LaunchState
from xpusim.memory.findings import Kind
from xpusim.numerics.arrays import Array, Shape
from xpusim.sim.programs import AccessKind


class View:
    """All of its elements lie from `low` up to `high`; unless it `is_dense`, so do others."""

    def __init__(self, memory: Memory, name: str, start: int, shape: Shape, strides: Shape) -> None:
        self.memory, self.name, self.shape, self.strides = memory, name, shape, strides
        axes = [
            (step, size) for step, size in zip(strides, shape, strict=True) if step and size > 1
        ]
        self.low = start + sum(step * (size - 1) for step, size in axes if step < 0)
        # From the innermost, with those joined that follow on without a gap.
        self._axes = [(1, 1)]
        for step, size in sorted((abs(step), size) for step, size in axes):
            inner_step, inner_size = self._axes[-1]
            if step % inner_step == 0 and step <= inner_step * inner_size:
                self._axes[-1] = inner_step, inner_size + step // inner_step * (size - 1)
            else:
                self._axes.append((step, size))
        span = 1 + sum(step * (size - 1) for step, size in self._axes)
        self.high = self.low + (span if all(shape) else 0)
        self.is_dense = len(self._axes) == 1
        self.is_whole = self.is_dense and self.low == 0 and self.high >= memory.size

    def check(self, running: LaunchState, touch: ElementAccess, access_kind: AccessKind) -> None:
        """Of an access that is inside the storage."""
        chosen, start = touch.chosen, touch.start - self.low
        if not chosen.count:
            return
        if start >= 0 and touch.start + chosen.span <= self.high:
            if self.is_dense:
                return
            # The answer is the same all along the outermost axis.
            key = self, start % self._axes[-1][0]
            if key not in chosen.derived:
                chosen.derived[key] = not self._outside(chosen.offsets + start).any()
            if chosen.derived[key]:
                return
        running.report(
            Kind.OUTSIDE_VIEW,
            f"{VERBS[access_kind]} {touch.describe(self._outside(chosen.offsets + start))}, which "
            f"is not in its argument {self.name}, a view of shape {list(self.shape)} and strides "
            f"{list(self.strides)}",
            self.memory.allocation,
        )

    def _outside(self, offsets: Array) -> Array:
        outside = (offsets < 0) | (offsets >= self.high - self.low)
        if self._is_nested:  # or else its axes interleave, and only its ends are checked
            for step, size in reversed(self._axes):
                positions, offsets = np.divmod(offsets, step)
                outside |= positions >= size
        return outside

    @cached_property
    def _is_nested(self) -> bool:
        reach = 0
        for step, size in self._axes:
            if step <= reach:
                return False
            reach += step * (size - 1)
        return True
