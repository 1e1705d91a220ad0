"""The order in which reshapes and transposes leave the elements of a tensor."""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple, TypeAlias

from xpusim.models.graph import Node
from xpusim.numerics.arrays import Shape


class Run(NamedTuple):
    """Elements of the first tensor that lie evenly apart."""

    length: int
    step: int


# Nested runs, the outermost first. Tensors with the same runs differ only by a reshape.
Order: TypeAlias = tuple[Run, ...]


def row_major(size: int) -> Order:
    return joined([Run(size, 1)])


def joined(runs: Iterable[Run]) -> Order:
    """The same order in the fewest runs."""
    order: list[Run] = []
    for run in runs:
        if order and order[-1].step == run.length * run.step:
            order[-1] = Run(order[-1].length * run.length, run.step)
        elif run.length > 1:
            order.append(run)
    return tuple(order)


def by_axis(order: Order, shape: Shape) -> list[Order] | None:
    """The runs along each axis of a tensor that is not empty; None if an axis ends inside one."""
    left, axes = list(order), []
    for dim in reversed(shape):
        own: list[Run] = []
        while dim > 1:
            length, step = left.pop()
            taken = min(length, dim)
            if max(length, dim) % taken:
                return None
            own.insert(0, Run(taken, step))
            left += [Run(length // taken, step * taken)] * (length > taken)
            dim //= taken
        axes.append(tuple(own))
    return axes[::-1]


def transposed(order: Order, shape: Shape, perm: Sequence[int]) -> Order | None:
    axes = by_axis(order, shape)
    return None if axes is None else joined(chain.from_iterable(axes[axis] for axis in perm))


def order_after(nodes: Iterable[Node], order: Order) -> Order | None:
    """Of these nodes, only the transposes may move elements."""
    for node in nodes:
        if node.op == "transpose":
            if (moved := transposed(order, node.inputs[0].shape, node.attrs["perm"])) is None:
                return None
            order = moved
    return order


def last_two_swapped(ndim: int) -> Shape:
    return (*range(ndim - 2), ndim - 1, ndim - 2)
