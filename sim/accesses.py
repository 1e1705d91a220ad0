"""One real access of a kernel's line, kept small enough to store and to draw."""

from typing import Literal, NamedTuple, TypeAlias

from xpusim.numerics.arrays import Shape

BANKS, BANK_BYTES = 32, 4
# What an access is counted in: a warp's sectors or passes over the banks, an XPU's DMA transfers,
# or else just its contiguous pieces.
Measure: TypeAlias = Literal["sectors", "passes", "transfers", "pieces"]


class Piece(NamedTuple):
    """Adjoining bytes that one lane of a warp, or one core, asks for."""

    thread: int
    address: int
    nbytes: int


class Tiling(NamedTuple):
    """Which of a few `programs` touch each cell of a window on an array of rows and columns.

    A cell is a hexadecimal digit with a bit for each program. `first` is for their first access
    on the line, and `later` for the next few.
    """

    shape: tuple[int, int]
    corner: tuple[int, int]
    cell: tuple[int, int]
    programs: tuple[Shape, ...]
    first: tuple[str, ...]
    later: tuple[str, ...]


class AccessExample(NamedTuple):
    """The worst request that a line made of one array. It takes `cost`, where `least` would do."""

    file: str
    line: int
    kind: str
    array: str
    on_chip: bool
    itemsize: int
    program: Shape
    warp: int | None
    pieces: tuple[Piece, ...]
    masked: tuple[int, ...]
    measure: Measure
    cost: int
    least: int
    tiling: Tiling | None
