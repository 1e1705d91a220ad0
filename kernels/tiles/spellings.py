"""A few of Triton's names for what plain Python already says, and where to go for the rest."""

import builtins
import re
from collections.abc import Iterator
from typing import Any, NoReturn, TypeVar

from xpusim.devices import InvalidArgument
from xpusim.kernels.tiles.programs import barrier
from xpusim.kernels.tiles.scalars import Int32, Int64
from xpusim.kernels.tiles.widths import is_wide

T = TypeVar("T")

_NAMES = frozenset(
    """
    jit heuristics Config next_power_of_2 math extra libdevice standard core tensor dtype
    pointer_type int1 uint16 uint64 float8e4nv float8e5 float8e4b15 cast reshape view ravel
    permute broadcast broadcast_to expand_dims join split cat interleave flip sort topk gather
    histogram reduce associative_scan cumprod xor_sum softmax clamp fma fdiv div_rn sqrt_rn umulhi
    dot_scaled rand rand4x randn randn4x randint randint4x philox atomic_and atomic_or atomic_xor
    make_block_ptr advance make_tensor_descriptor max_contiguous max_constancy swizzle2d
    static_assert static_print device_assert device_print inline_asm_elementwise map_elementwise
    """.split()  # noqa: SIM905
)
_ATTRIBUTES = frozenset(
    """
    element_ty type value numel is_floating is_int is_fp16 is_bf16 is_fp32 is_fp64
    primitive_bitwidth
    """.split()  # noqa: SIM905
)
_KEYWORDS = frozenset(
    """
    eviction_policy cache_modifier volatile boundary_check padding_option sem scope
    input_precision allow_tf32 out_dtype max_num_imprecise_acc return_indices
    return_indices_tie_break_left tie_break_left propagate_nan reverse bitcast
    fp_downcast_rounding num_stages num_ctas maxnreg loop_unroll_factor warp_specialize flatten
    buffer_size_limit
    """.split()  # noqa: SIM905
)

constexpr = Any
debug_barrier = barrier
static_range = builtins.range


def range(*bounds: int, num_stages: int | None = None) -> Iterator[Int32]:
    """Counts in int32, as a program id does. Only copies overlap, so stages change nothing."""
    is_long = any(isinstance(each, int) and is_wide(each) for each in bounds)
    return map(Int64 if is_long else Int32, builtins.range(*bounds))


def assume(condition: object) -> None:
    """A hint to a compiler, and here nothing."""


def multiple_of(value: T, factor: object) -> T:
    return value


class TritonSpelling(InvalidArgument, AttributeError):
    """Something of Triton's that the tile language lacks."""

    def __init__(self, spelling: str) -> None:
        super().__init__(
            f"{spelling} is Triton's, and the tile language lacks it. `xpusim exec script.py` runs "
            "Triton kernels as they are."
        )


def missing_name(name: str) -> NoReturn:
    if name in _NAMES:
        raise TritonSpelling(f"tl.{name}")
    raise AttributeError(f"module 'xpusim.kernels.tiles' has no attribute {name!r}", name=name)


def as_triton_spelling(error: Exception) -> TritonSpelling | None:
    """If the error came of one of Triton's keyword arguments, or of its attributes."""
    if isinstance(error, TypeError):
        found = re.search(r"unexpected keyword argument '(\w+)'", str(error))
        return (
            TritonSpelling(f"The argument {found[1]}") if found and found[1] in _KEYWORDS else None
        )
    is_ours = type(getattr(error, "obj", None)).__module__.startswith("xpusim.")
    if isinstance(error, AttributeError) and is_ours and error.name in _NAMES | _ATTRIBUTES:
        return TritonSpelling(f".{error.name}")
    return None
