"""Sorts and selections: by digits on a GPU, and by comparisons elsewhere.

The constants are counted or assumed, not fitted.
"""

from collections.abc import Sequence

import numpy as np

from xpusim.configs.specs import GPUSpec, XPUSpec
from xpusim.memory.dtypes import int32
from xpusim.sim.costs.bill import Bill
from xpusim.sim.costs.formulas import Num, ceil_div, kept
from xpusim.sim.costs.strided import shared_out
from xpusim.sim.machine import Machine
from xpusim.sim.work import OperandTraffic, Sort

_INDEX_BYTES = 8
# A block sorts this many keys in its registers and shared memory, four bits at a time.
_BLOCK_KEYS = 4096
# Lane operations for one digit of one key: to rank and exchange it, or only to count it.
_RANK_OPS, _COUNT_OPS = 24, 6
# The share of the bandwidth that a pass keeps when it scatters to 256 places.
_SCATTER_EFFICIENCY = 0.7
# A comparison whose branch is mispredicted half the time, and one that almost never is.
_COMPARISON_CYCLES, _REJECTION_CYCLES = 10, 2


def sorts(machine: Machine, work: Sort, flows: Sequence[OperandTraffic]) -> list[Bill]:
    if isinstance(machine.spec, GPUSpec):
        bills = [_radix(machine, work, flows, selects=False)]
        if np.all(work.keep < work.length):
            bills.append(_radix(machine, work, flows, selects=True))
    else:
        bills = [_comparing(machine, work, flows)]
    if np.all(work.stride > 1):  # the rows are gathered first, and the results scattered after
        for bill in bills:
            bill.extra_pass("transposes", sum(flow.nbytes for flow in flows), launches=2)
    return bills


def _radix(machine: Machine, work: Sort, flows: Sequence[OperandTraffic], selects: bool) -> Bill:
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
    bill, share = shared_out(machine, work.rows * ceil_div(work.length, _BLOCK_KEYS))
    rate = machine.vector.lane_rate(int32)
    bill.compute(operations * share / rate, operations, rate)
    is_long = work.length > _BLOCK_KEYS
    for flow in flows:
        again = flow.nbytes * rereads * is_long * (not flow.written)
        bill.move(flow, flow.nbytes + again, again * (1 - kept(machine.cache_bytes, flow.nbytes)))
    bill.delay(rereads * is_long * machine.spec.launch.start)
    pairs = work.rows * length * (digits + _INDEX_BYTES)
    # The last pass writes the outputs themselves.
    bill.extra_pass("sort_passes", pairs, 1, _SCATTER_EFFICIENCY, times=(digits - 1) * in_memory)
    bill.plan["algorithm"] = "radix_select" if selects else "radix_sort"
    return bill


def _comparing(machine: Machine, work: Sort, flows: Sequence[OperandTraffic]) -> Bill:
    """Each core keeps a heap of the best keys so far, or with all of them to keep, merges runs.

    An XPU's clusters share a long row; a CPU library gives each row to one core.
    """
    pair_bytes = work.dtype.itemsize + _INDEX_BYTES
    run = max(2, machine.unit_memory // (2 * pair_bytes))
    spec, keep = machine.spec, np.maximum(1, work.keep)
    parts, cores = (
        (ceil_div(work.length, run), spec.cluster.cores) if isinstance(spec, XPUSpec) else (1, 1)
    )
    bill, share = shared_out(machine, work.rows * parts)
    # Of keys in random order, the i-th enters a heap of k with probability k / i.
    entering = np.minimum(work.length, keep * (1 + np.log(np.maximum(1, work.length / keep))))
    comparisons, rejections = entering * np.log2(keep + 1), work.length - entering
    cycles = comparisons * _COMPARISON_CYCLES + rejections * _REJECTION_CYCLES
    operations = work.rows * (comparisons + rejections)
    rate = machine.vector.lane_rate(int32)
    bill.compute(
        np.maximum(work.rows * cycles / cores, operations / rate) * share, operations, rate
    )
    bill.move_once(flows)
    merges: Num = np.ceil(np.log2(np.maximum(1, keep / run)))
    launches = isinstance(spec, XPUSpec)
    bill.extra_pass("sort_passes", work.rows * keep * pair_bytes, launches, times=merges)
    bill.plan["algorithm"] = "heap_select" if np.all(work.keep < work.length) else "merge_sort"
    return bill
