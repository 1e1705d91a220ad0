"""The tile language: a plain Python function, run over a grid on a virtual device."""

from typing import TYPE_CHECKING

from xpusim.kernels.tiles.access import (
    atomic_add,
    atomic_cas,
    atomic_max,
    atomic_min,
    atomic_xchg,
    load,
    store,
)
from xpusim.kernels.tiles.copies import copy, fence
from xpusim.kernels.tiles.functions import absolute as abs
from xpusim.kernels.tiles.functions import (
    arange,
    argmax,
    argmin,
    cdiv,
    ceil,
    cos,
    cumsum,
    dot,
    erf,
    exp,
    exp2,
    floor,
    full,
    log,
    log2,
    maximum,
    minimum,
    rsqrt,
    sigmoid,
    sin,
    sqrt,
    tanh,
    trans,
    where,
    zeros,
    zeros_like,
)
from xpusim.kernels.tiles.functions import reduce_max as max
from xpusim.kernels.tiles.functions import reduce_min as min
from xpusim.kernels.tiles.functions import reduce_sum as sum
from xpusim.kernels.tiles.launching import kernel
from xpusim.kernels.tiles.programs import (
    barrier,
    ds,
    local,
    num_programs,
    num_threads,
    program_id,
    shared,
)
from xpusim.kernels.tiles.references import Ref
from xpusim.kernels.tiles.spellings import assume as assume
from xpusim.kernels.tiles.spellings import constexpr as constexpr
from xpusim.kernels.tiles.spellings import debug_barrier as debug_barrier
from xpusim.kernels.tiles.spellings import multiple_of as multiple_of
from xpusim.kernels.tiles.spellings import range as range
from xpusim.kernels.tiles.spellings import static_range as static_range
from xpusim.kernels.tiles.tuning import autotune
from xpusim.kernels.tiles.values import Tile
from xpusim.memory.dtypes import (
    bfloat16,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    uint8,
    uint32,
)

if not TYPE_CHECKING:  # or a checker would accept any name
    from xpusim.kernels.tiles.spellings import missing_name as __getattr__  # noqa: F401

__all__ = [
    "Ref",
    "Tile",
    "abs",
    "arange",
    "argmax",
    "argmin",
    "atomic_add",
    "atomic_cas",
    "atomic_max",
    "atomic_min",
    "atomic_xchg",
    "autotune",
    "barrier",
    "bfloat16",
    "cdiv",
    "ceil",
    "copy",
    "cos",
    "cumsum",
    "dot",
    "ds",
    "erf",
    "exp",
    "exp2",
    "fence",
    "float16",
    "float32",
    "float64",
    "floor",
    "full",
    "int8",
    "int16",
    "int32",
    "int64",
    "kernel",
    "load",
    "local",
    "log",
    "log2",
    "max",
    "maximum",
    "min",
    "minimum",
    "num_programs",
    "num_threads",
    "program_id",
    "rsqrt",
    "shared",
    "sigmoid",
    "sin",
    "sqrt",
    "store",
    "sum",
    "tanh",
    "trans",
    "uint8",
    "uint32",
    "where",
    "zeros",
    "zeros_like",
]
