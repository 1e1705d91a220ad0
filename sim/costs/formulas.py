"""The formulas that library kernels and tile kernels share, and the arithmetic under them.

Every quantity in a cost model is a `Num`: a number or a NumPy array. Its last axis runs over the
plans being compared, such as tile shapes. The axis before that runs over a batch's launches, and
the one before that over the placements of their operands in L3.
"""

from math import ceil
from typing import Any, TypeAlias

import numpy as np

from xpusim.configs.coefficients import MainLoop

Num: TypeAlias = Any

# A GPU thread loads this much at once, where a row starts on such a boundary.
VECTOR_BYTES = 16
# Partial sums are float32 or int32, whatever the operands.
SUM_BYTES = 4
# A matrix engine takes a tile kernel's `dot` in steps of this many rows, columns and depth.
MATRIX_STEP = 16
# Assumed lane operations to widen a narrow weight: to unpack it, and to convert and scale it.
WIDEN_OPS = 2


def ceil_div(numerator: Num, denominator: Num) -> Num:
    quotient = numerator / denominator
    return float(ceil(quotient)) if type(quotient) is float else np.ceil(quotient)


def pad(value: Num, multiple: Num) -> Num:
    return ceil_div(value, multiple) * multiple


def anywhere(condition: Num) -> bool:
    """`np.any`, which is slow on a plain number or a small array."""
    return bool(np.count_nonzero(condition) if isinstance(condition, np.ndarray) else condition)


def larger(a: Num, b: Num) -> Num:
    """`np.maximum`, which is slow on plain numbers."""
    return np.maximum(a, b) if np.ndarray in (type(a), type(b)) else max(a, b)


def smaller(a: Num, b: Num) -> Num:
    return np.minimum(a, b) if np.ndarray in (type(a), type(b)) else min(a, b)


def clamp(value: Num, low: Num, high: Num) -> Num:
    if type(value) in (int, float) and type(low) is type(high) is int:
        return min(max(value, low), high)
    return np.minimum(np.maximum(value, low), high)


def hit_rate(capacity: float, footprint: Num) -> Num:
    """The share of rereads that hit, with `footprint` bytes touched between two uses of a line.

    An LRU cache keeps all or none; the short ramp stands for conflicts between sets.
    """
    return clamp(5.5 - 5 * footprint / max(capacity, 1), 0, 1)


def overlap_penalty(compute: Num, memory: Num) -> Num:
    """The seconds lost at a `launch.stall` of 1.

    Double buffering hides the shorter of the two, but least well when they are alike.
    """
    return np.sqrt(compute * compute + memory * memory) - larger(compute, memory)


def residency(blocks: Num, units: int, limit: Num) -> tuple[Num, Num]:
    """The blocks that the busiest unit holds at once, up to `limit`, and the waves it runs."""
    per_unit = ceil_div(blocks, units)
    resident = smaller(per_unit, limit)
    return resident, ceil_div(per_unit, resident)


def reload_factor(loop: MainLoop, m: Num, n: Num, largest: float = 0) -> Num:
    """A small tile's slowdown, from loading more for each product than the `largest` tile does."""
    return 1 + loop.small_tile * (64 / m + 64 / n - largest)
