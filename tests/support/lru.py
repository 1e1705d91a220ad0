"""A line-by-line LRU cache, and the accesses of a few kernels. It shares no product code.

An access is (the name of a matrix, the lines of it that are touched, whether they are written).
"""

from collections import OrderedDict
from itertools import product

LINE = 32


class Cache:
    """Fully associative and write-back. A line that is written is not fetched first."""

    def __init__(self, nbytes):
        self._room = nbytes // LINE
        self._dirty = OrderedDict()

    def traffic(self, accesses):
        """The bytes fetched from memory, and those made dirty, which must each go back to it."""
        held, fetched, dirtied = self._dirty, 0, 0
        for name, lines, writes in accesses:
            for line in lines:
                dirty = held.pop((name, line), None)
                fetched += dirty is None and not writes
                dirtied += writes and not dirty
                held[name, line] = writes or bool(dirty)
                if len(held) > self._room:
                    held.popitem(last=False)
        return fetched * LINE, dirtied * LINE


def _block(shape, itemsize, top, height, left, width):
    """The lines under a rectangle of a row-major matrix."""
    rows, columns = shape
    for row in range(top, min(top + height, rows)):
        start, end = row * columns + left, row * columns + min(left + width, columns)
        yield from range(start * itemsize // LINE, (end * itemsize - 1) // LINE + 1)


def gemm(m, n, k, itemsize, tile, group):
    """Each group of tiles walks k together and then stores; the groups go row by row."""
    (tall, wide, deep), (down, across) = tile, group
    for first_top, first_left in product(range(0, m, tall * down), range(0, n, wide * across)):
        tops = range(first_top, m, tall)[:down]
        lefts = range(first_left, n, wide)[:across]
        for step, top, left in product(range(0, k, deep), tops, lefts):
            yield "a", _block((m, k), itemsize, top, tall, step, deep), False
            yield "b", _block((k, n), itemsize, step, deep, left, wide), False
        for top, left in product(tops, lefts):
            yield "c", _block((m, n), itemsize, top, tall, left, wide), True


def transpose(source, target, shape, itemsize, tile=32):
    for top, left in product(*(range(0, size, tile) for size in shape)):
        yield source, _block(shape, itemsize, top, tile, left, tile), False
        yield target, _block(shape[::-1], itemsize, left, tile, top, tile), True


def stream(source, target, shape, itemsize):
    for line in range(-(-shape[0] * shape[1] * itemsize // LINE)):
        yield source, [line], False
        yield target, [line], True
