"""Device-neutral descriptions of what a launch does.

The bytes come from the launch's regions. A description adds the arithmetic, and the structure
that decides how often those bytes are fetched.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from xpusim.memory.dtypes import DType, Shape


@dataclass(frozen=True, slots=True)
class Streaming:
    """One pass over every operand, with `ops` lane operations for each of `elements`."""

    elements: int
    dtype: DType
    ops: float = 1


@dataclass(frozen=True, slots=True)
class Reduction:
    """`rows` results, each of `length` elements."""

    rows: int
    length: int
    dtype: DType
    ops: float = 1


@dataclass(frozen=True, slots=True)
class Permutation:
    """A copy whose output axis i is axis `axes[i]` of the input."""

    shape: Shape
    axes: Shape
    dtype: DType


class Tile(NamedTuple):
    """A GPU thread block's share of a GEMM, and each of its warps' share of that."""

    m: int
    n: int
    k: int
    warp_m: int
    warp_n: int
    warp_k: int
    stages: int = 2

    def __str__(self) -> str:
        return f"{self.m}x{self.n}x{self.k}/{self.warp_m}x{self.warp_n}x{self.warp_k}"


@dataclass(frozen=True, slots=True)
class Gemm:
    """An [m, k] by [k, n] product of the operands named `a` and `b`, multiplied as `dtype`.

    A convolution is an implicit one: `a` is the image, and `taps` says that k is walked one
    filter tap at a time. Other operands, such as a bias, pass once through the epilogue.
    `tiles` limits a GPU to one library's tile shapes.
    """

    m: int
    n: int
    k: int
    dtype: DType
    a: str = "a"
    b: str = "b"
    taps: int = 1
    matrix_engine: bool = True
    tiles: tuple[Tile, ...] = ()


@dataclass(frozen=True, slots=True)
class Transfer:
    """A copy over the link between host and device."""

    nbytes: int
    direction: Literal["to_device", "to_host"]


Work: TypeAlias = Streaming | Reduction | Permutation | Gemm | Transfer


class Flow(NamedTuple):
    """The bytes of one operand, the level they lie in, and which way they move."""

    operand: str
    level: str
    nbytes: int
    written: bool
