"""Device-neutral descriptions of what a launch does.

The bytes come from the launch's regions. A description adds the arithmetic, and the structure
that decides how often those bytes are fetched.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf, prod
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from xpusim.configs.groups import Group
from xpusim.memory.dtypes import DType
from xpusim.numerics.arrays import Shape
from xpusim.sim.programs import Programs


@dataclass(frozen=True, slots=True)
class Streaming:
    """One pass over every operand, with `ops` lane operations for each of `elements`.

    A kernel that gives a whole part, such as a channel, to one unit states its number of `parts`.
    """

    elements: int
    dtype: DType
    ops: float = 1
    parts: int = 0


@dataclass(frozen=True, slots=True)
class Reduction:
    """A reduction of `rows` rows of `length` elements, each walked `passes` times.

    Softmax takes 3 passes and a norm 2. The elements of a row lie `stride` elements apart, which is
    1 along the last axis.
    """

    rows: int
    length: int
    dtype: DType
    ops: float = 1
    passes: int = 1
    stride: int = 1


@dataclass(frozen=True, slots=True)
class Scan:
    """Running sums along `rows` rows of `length` elements that lie `stride` apart."""

    rows: int
    length: int
    dtype: DType
    stride: int = 1


@dataclass(frozen=True, slots=True)
class Sort:
    """A sort of rows of elements `stride` apart, for the first `keep` of each and their indices."""

    rows: int
    length: int
    dtype: DType
    keep: int
    stride: int = 1


def stride_along(shape: Shape, *axes: int) -> int:
    """The elements between neighbours in a row that runs along these axes of a dense array."""
    innermost = max((axis for axis in axes if shape[axis] > 1), default=len(shape))
    return prod(shape[innermost + 1 :])


@dataclass(frozen=True, slots=True)
class Permutation:
    """A copy whose output axis i is axis `axes[i]` of the input, with `ops` for each element."""

    shape: Shape
    axes: Shape
    dtype: DType
    ops: float = 0


class TileShape(NamedTuple):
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
    """A `batch` of [m, k] by [k, n] products of the operands named `a` and `b`, in `dtype`.

    `trans_a` and `trans_b` say that an operand is stored transposed, and `tf32` lets float32 use
    tensor cores. Other operands, such as a bias, pass once through the epilogue.

    Where b is stored in a narrower type, `b_dtype`, the main loop widens it. Narrow operands that
    are `block_scaled` have scales that change along k.

    One library's fixed kernels are described by `tiles`, by `matrix_engine`, and for an implicit
    convolution by `taps`: `a` is then the image, and k is walked one filter tap at a time.
    """

    m: int
    n: int
    k: int
    dtype: DType
    a: str = "a"
    b: str = "b"
    batch: int = 1
    trans_a: bool = False
    trans_b: bool = False
    tf32: bool = False
    taps: int = 1
    matrix_engine: bool = True
    tiles: tuple[TileShape, ...] = ()
    b_dtype: DType | None = None
    block_scaled: bool = False

    @property
    def is_convolution(self) -> bool:
        return bool(self.tiles) or not self.matrix_engine or bool(np.asarray(self.taps).max() > 1)


@dataclass(frozen=True, slots=True)
class Convolution:
    """A 2-D convolution of the image `a` by the filter `b`, by the fastest algorithm there is.

    `channels` and `filters` count all groups. `dense` says that strides and dilations are all 1.
    The largest `stride` and `dilation` bear only on how far the estimate is trusted.
    With `weight_gradient`, `b` is the result's gradient, and the products are summed over pixels.
    """

    batch: int
    channels: int
    filters: int
    out_height: int
    out_width: int
    kernel_height: int
    kernel_width: int
    dtype: DType
    a: str = "x"
    b: str = "filter"
    groups: int = 1
    dense: bool = True
    channels_last: bool = False
    tf32: bool = False
    stride: int = 1
    dilation: int = 1
    weight_gradient: bool = False


# Which of attention's operands are a byte wide: none, the keys and values, or the queries too.
Fp8: TypeAlias = Literal["none", "cache", "all"]


@dataclass(frozen=True, slots=True)
class Attention:
    """softmax(q @ k') @ v on the operands of those names, with the scores kept on chip.

    Query i stands at key `first` + i, and sees `left` keys before it and `right` after; -1 is all.
    A `paged` layer also stores the queries' own keys and values in a server's cache. On a GPU,
    `library` names the kernels, or with "auto" leaves that to the spec. Each score takes `ops` lane
    operations before the softmax, as for a mask that is read from memory.
    """

    batch: int
    heads: int
    kv_heads: int
    queries: int
    keys: int
    size: int
    value_size: int
    dtype: DType
    first: int = 0
    left: int = -1
    right: int = -1
    fp8: Fp8 = "none"
    paged: bool = False
    library: str = "auto"
    ops: float = 0


@dataclass(frozen=True, slots=True)
class Transfer:
    """A copy over the link between host and device.

    `pinned` says that the host's memory is page-locked, and `blocking` that the host waits for it.
    """

    nbytes: int
    direction: Literal["to_device", "to_host"]
    pinned: bool = False
    blocking: bool = False


# The `library` of a copy between two cards, and the name of its operand on the other card.
COPY_ENGINE, PEER = "copy engine", "peer"
CollectiveOp: TypeAlias = Literal[
    "all_reduce", "all_gather", "reduce_scatter", "all_to_all", "broadcast", "send_recv"
]


@dataclass(frozen=True, slots=True)
class Collective:
    """One card's part in an exchange among a `group`, by the kernels of a `library`.

    `nbytes` is the whole buffer on one card: the tensor that is reduced, broadcast or sent, the
    gathered result, or the input that is scattered. A `send_recv` is between a group of two.
    """

    op: CollectiveOp
    nbytes: int
    group: Group
    library: str = "auto"


Work: TypeAlias = (
    Streaming
    | Reduction
    | Scan
    | Sort
    | Permutation
    | Gemm
    | Convolution
    | Attention
    | Transfer
    | Collective
    | Programs
)


class OperandTraffic(NamedTuple):
    """The bytes of one operand, the level they lie in, and which way they move.

    `distance` is the bytes that have passed through the cache since they were last touched.
    """

    operand: str
    level: str
    nbytes: int
    written: bool
    distance: float = inf
    # For costing many placements at once: 1 for each one in which it lies in L3, else 0.
    in_l3: Any = None


Operands: TypeAlias = Sequence[OperandTraffic]
