"""A coarse map of the elements that a few programs touch."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from xpusim.numerics.arrays import Array, Shape
from xpusim.sim.accesses import Tiling

_ROWS, _COLUMNS, _COLUMNS_OF_VECTOR = 8, 32, 64
_SPREAD = np.arange(4096) * (5**0.5 - 1) / 2 % 1
_DIGITS = np.frombuffer(b"0123456789abcdef", np.uint8)


class Visit(NamedTuple):
    offsets: Array
    start: int


def thinned(offsets: Array) -> Array:
    """Enough of a large tile to mark its cells: its ends, and elements spread at no one stride."""
    if len(offsets) <= len(_SPREAD):
        return offsets
    return np.append(offsets[(_SPREAD * len(offsets)).astype(int)], [0, offsets.max()])


def tiling(
    visits: Mapping[Shape, Sequence[Visit]], first: int, rows: int, columns: int, pitch: int
) -> Tiling | None:
    """The array starts at element `first`. The window also shows some of what is not touched."""
    if not visits:
        return None
    programs = sorted(visits, key=lambda ids: ids[::-1])
    made = [
        (bit, n, each) for bit, ids in enumerate(programs) for n, each in enumerate(visits[ids])
    ]
    elements = np.concatenate([each.offsets + (each.start - first) for *_, each in made])
    # Bits 0 to 3 are for the programs' first visits, and 4 to 7 for their later ones.
    layers = np.repeat(
        [bit + 4 * bool(n) for bit, n, _ in made], [len(each.offsets) for *_, each in made]
    )
    row, column = np.divmod(elements, pitch)
    inside = (elements >= 0) & (row < rows) & (column < columns)
    if not inside.all():
        row, column, layers = row[inside], column[inside], layers[inside]
    if not len(layers):
        return None
    top, tall, height = _window(row, rows, _ROWS)
    left, wide, width = _window(column, columns, _COLUMNS if rows > 1 else _COLUMNS_OF_VECTOR)
    touched = np.zeros((height * width, 8), bool)
    touched[(row - top) // tall * width + (column - left) // wide, layers] = True
    cells = np.packbits(touched, axis=1, bitorder="little").reshape(height, width)
    early, later = (
        tuple(line.tobytes().decode() for line in _DIGITS[bits])
        for bits in (cells & 15, cells >> 4)
    )
    return Tiling((rows, columns), (top, left), (tall, wide), tuple(programs), early, later)


def _window(places: Array, size: int, most: int) -> tuple[int, int, int]:
    """Along one axis: the start, the elements in a cell, which is a power of two, and the cells."""
    low, high = int(places.min()), int(places.max()) + 1
    start = 0 if low < high - low else low
    length = min(size - start, max(most // 2, (high - start) * 3 // 2))
    cell = 1 << (-(-length // most) - 1).bit_length()
    return start, cell, -(-length // cell)
