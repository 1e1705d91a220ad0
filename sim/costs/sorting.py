"""Sorts and selections: by digits on a GPU, and by comparisons elsewhere.

The constants are counted or assumed, not fitted.
"""

import numpy as np

from xpusim.memory.dtypes import int32
from xpusim.sim.costs.accumulator import CostAccumulator
from xpusim.sim.costs.formulas import Num, anywhere, ceil_div, hit_rate
from xpusim.sim.costs.hardware import Machine
from xpusim.sim.costs.strided import distribute_tasks
from xpusim.sim.work import Operands, Sort

_INDEX_BYTES = 8
# A block sorts this many keys in its registers and shared memory, four bits at a time.
_BLOCK_KEYS = 4096
# Lane operations for one digit of one key: to rank and exchange it, or only to count it.
_RANK_OPS, _COUNT_OPS = 24, 6
# The share of the bandwidth that a pass keeps when it scatters to 256 places.
_SCATTER_EFFICIENCY = 0.7
# A comparison whose branch is mispredicted half the time, and one that almost never is.
_COMPARISON_CYCLES, _REJECTION_CYCLES = 10, 2


def branches(_: Machine, work: Sort) -> tuple[bool, bool]:
    return work.stride > 1, work.keep < work.length


def radix_sorts(machine: Machine, work: Sort, operands: Operands) -> list[CostAccumulator]:
    choices = (False, True) if anywhere(work.keep < work.length) else (False,)
    return [_radix(machine, work, operands, selects) for selects in choices]


def _gather_rows(accumulator: CostAccumulator, work: Sort, operands: Operands) -> None:
    """Strided rows are gathered first, and the results scattered after."""
    if anywhere(work.stride > 1):
        accumulator.extra_pass("transposes", sum(each.nbytes for each in operands), launches=2)


def _radix(machine: Machine, work: Sort, operands: Operands, selects: bool) -> CostAccumulator:
    """A radix sort takes each byte of the keys in turn, through memory if a row outgrows a block.

    With `selects`, counting each byte first finds the keys to keep, and only those are sorted.
    """
    digits, elements = work.dtype.itemsize, work.rows * work.length
    length = work.keep if selects else work.length
    in_memory = length > _BLOCK_KEYS
    padded = 2 ** np.ceil(np.log2(np.maximum(1, length)))
    rankings = work.rows * digits * np.where(in_memory, length, 2 * padded)
    # Before a sort through memory, one more reading counts all the digits.
    rereads = digits if selects else 1 * in_memory
    operations = rankings * _RANK_OPS + elements * rereads * _COUNT_OPS
    accumulator, share = distribute_tasks(machine, work.rows * ceil_div(work.length, _BLOCK_KEYS))
    rate = machine.vector.lane_rate(int32)
    accumulator.compute(operations * share / rate, operations, rate)
    is_long = work.length > _BLOCK_KEYS
    for traffic in operands:
        again = traffic.nbytes * rereads * is_long * (not traffic.written)
        accumulator.move(
            traffic,
            traffic.nbytes + again,
            again * (1 - hit_rate(machine.cache_bytes, traffic.nbytes)),
        )
    accumulator.delay(rereads * is_long * machine.spec.launch.start)
    pairs = work.rows * length * (digits + _INDEX_BYTES)
    # The last pass writes the outputs themselves.
    accumulator.extra_pass(
        "sort_passes", pairs, 1, _SCATTER_EFFICIENCY, times=(digits - 1) * in_memory
    )
    _gather_rows(accumulator, work, operands)
    accumulator.plan["algorithm"] = "radix_select" if selects else "radix_sort"
    return accumulator


def comparison_sorts(
    machine: Machine, work: Sort, operands: Operands, cores: int = 1, shares_rows: bool = False
) -> list[CostAccumulator]:
    """Each core keeps a heap of the best keys so far, or with all of them to keep, merges runs.

    A unit has this many `cores`. Units that share a long row take a launch for each merge.
    """
    pair_bytes = work.dtype.itemsize + _INDEX_BYTES
    run = max(2, machine.unit_memory // (2 * pair_bytes))
    keep, parts = np.maximum(1, work.keep), ceil_div(work.length, run) if shares_rows else 1
    accumulator, share = distribute_tasks(machine, work.rows * parts)
    # Of keys in random order, the i-th enters a heap of k with probability k / i.
    entering = np.minimum(work.length, keep * (1 + np.log(np.maximum(1, work.length / keep))))
    comparisons, rejections = entering * np.log2(keep + 1), work.length - entering
    cycles = comparisons * _COMPARISON_CYCLES + rejections * _REJECTION_CYCLES
    operations = work.rows * (comparisons + rejections)
    rate = machine.vector.lane_rate(int32)
    accumulator.compute(
        np.maximum(work.rows * cycles / cores, operations / rate) * share, operations, rate
    )
    accumulator.move_once(operands)
    merges: Num = np.ceil(np.log2(np.maximum(1, keep / run)))
    accumulator.extra_pass("sort_passes", work.rows * keep * pair_bytes, shares_rows, times=merges)
    _gather_rows(accumulator, work, operands)
    selects = anywhere(work.keep < work.length)
    accumulator.plan["algorithm"] = "heap_select" if selects else "merge_sort"
    return [accumulator]
