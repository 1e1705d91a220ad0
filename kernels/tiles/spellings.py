"""A few of Triton's names for what plain Python already says."""

import builtins
from collections.abc import Iterator
from typing import Any, TypeVar

from xpusim.kernels.tiles.programs import barrier
from xpusim.kernels.tiles.scalars import Int32, Int64
from xpusim.kernels.tiles.widths import is_wide

T = TypeVar("T")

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
