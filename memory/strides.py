"""The arithmetic of views: where the elements of a permuted, sliced or broadcast tensor lie."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from xpusim.numerics.arrays import Shape


def row_major_strides(shape: Shape) -> Shape:
    return tuple(prod(shape[axis + 1 :]) for axis in range(len(shape)))


class Strided(NamedTuple):
    """A shape, the elements between neighbours along each axis, and the first element's offset.

    No stride is negative. Callers check the arguments of its methods.
    """

    shape: Shape
    strides: Shape
    offset: int = 0

    @classmethod
    def of(cls, shape: Shape, strides: Shape | None = None) -> "Strided":
        return cls(shape, row_major_strides(shape) if strides is None else strides)

    @property
    def is_contiguous(self) -> bool:
        """Whether the elements follow one another in memory, in order."""
        steps = zip(self.shape, self.strides, row_major_strides(self.shape), strict=True)
        return 0 in self.shape or all(dim == 1 or step == dense for dim, step, dense in steps)

    @property
    def is_dense(self) -> bool:
        """Whether it is a permutation of a contiguous tensor: no gaps, and no repeats."""
        return self.permute(self.memory_order()).is_contiguous

    @property
    def tensor_strides(self) -> Shape | None:
        """Its strides as a tensor holds them: None where it is contiguous."""
        return None if self.is_contiguous else self.strides

    def memory_order(self) -> Shape:
        """The axes from the longest stride down. Unit and broadcast axes keep their places."""
        moving = [axis for axis, dim in enumerate(self.shape) if dim > 1 and self.strides[axis]]
        placed = dict(zip(moving, sorted(moving, key=lambda a: -self.strides[a]), strict=True))
        return tuple(placed.get(axis, axis) for axis in range(len(self.shape)))

    def permute(self, axes: Sequence[int]) -> "Strided":
        shape, strides = (tuple(each[axis] for axis in axes) for each in self[:2])
        return Strided(shape, strides, self.offset)

    def narrow(self, axis: int, taken: range) -> "Strided":
        """The positions in a rising range along one axis."""
        shape, strides = list(self.shape), list(self.strides)
        offset = self.offset + (taken.start * strides[axis] if taken else 0)
        shape[axis] = len(taken)
        strides[axis] *= taken.step if len(taken) > 1 else 1
        return Strided(tuple(shape), tuple(strides), offset)

    def broadcast_to(self, shape: Shape) -> "Strided":
        own = (step * (dim > 1) for dim, step in zip(self.shape, self.strides, strict=True))
        return Strided(shape, (*[0] * (len(shape) - len(self.shape)), *own), self.offset)

    def reshape(self, shape: Shape) -> "Strided | None":
        """The same elements in the same order; None if no strides can give them that shape."""
        if self.is_contiguous:
            return Strided(shape, row_major_strides(shape), self.offset)
        # Axes that step evenly into one another form a run, which may be cut anew.
        runs: list[tuple[int, int]] = []
        for dim, step in zip(self.shape, self.strides, strict=True):
            if runs and runs[-1][1] == dim * step:
                runs[-1] = (runs[-1][0] * dim, step)
            elif dim > 1:
                runs.append((dim, step))
        strides, left, step = [], 1, 1
        for dim in reversed(shape):
            if left == 1 and dim > 1:
                left, step = runs.pop()
            if left % dim:
                return None
            strides.append(step)
            left, step = left // dim, step * dim
        return Strided(shape, tuple(reversed(strides)), self.offset)


def span_bytes(shape: Shape, strides: Shape | None, itemsize: int) -> int:
    """From the first byte touched to just past the last."""
    if strides is None or 0 in shape:
        return prod(shape) * itemsize
    return (sum((dim - 1) * step for dim, step in zip(shape, strides, strict=True)) + 1) * itemsize


def runs(shape: Shape, strides: Shape | None, itemsize: int) -> tuple[int, list[tuple[int, int]]]:
    """The bytes in each contiguous run, and the (count, byte stride) axes that repeat it."""
    if strides is None or 0 in shape:
        return prod(shape) * itemsize, []
    run, repeats = itemsize, list[tuple[int, int]]()
    for step, dim in sorted(zip(strides, shape, strict=True)):
        if dim == 1 or step == 0:
            continue
        if not repeats and step * itemsize <= run:
            run += (dim - 1) * step * itemsize
        else:
            repeats.append((dim, step * itemsize))
    return run, repeats
