"""Reductions and scans, whose cost depends on how their rows lie in memory.

Along a strided axis neighbouring rows share lines, so a unit takes a *strip*: as many rows side by
side as its lanes load at once. The constants are counted or assumed, not fitted.
"""

from collections.abc import Sequence

import numpy as np

from xpusim.configs.specs import CPUSpec, GPUSpec
from xpusim.sim.costs.bill import Bill
from xpusim.sim.costs.formulas import SUM_BYTES, Num, ceil_div, kept, pad
from xpusim.sim.costs.tiles import WARP
from xpusim.sim.machine import Machine
from xpusim.sim.work import OperandTraffic, Reduction, Scan

_BLOCK_THREADS = 1024
# The loads that an unrolled GPU thread has in flight.
_UNROLL = 4
# Each sum of a serial scan waits for the one before it.
_ADD_LATENCY_CYCLES = 4
_SPLITS = 4.0 ** np.arange(7)


def shared_out(machine: Machine, tasks: Num) -> tuple[Bill, Num]:
    """A bill for equal tasks that cannot be divided, and the busiest unit's share of them."""
    active = np.clip(tasks, 1, machine.streaming_units)
    share = ceil_div(tasks, active) / np.maximum(1, tasks)
    bill = Bill(machine, machine.vector, active, share * active)
    bill.plan["blocks"] = tasks
    return bill, share


def strided_reduction(machine: Machine, work: Reduction, flows: Sequence[OperandTraffic]) -> Bill:
    """Each lane keeps one row's result, so nothing is combined across lanes.

    A single pass may be split along the rows, at the price of a second launch over the partial
    results. Several passes read their strips again, unless these stay on chip or in the cache.
    """
    width, strips, waste = _strips(machine, work)
    splits = _SPLITS if work.passes == 1 else 1
    bill, share = shared_out(machine, strips * splits)
    bill.busiest_elements = work.rows * work.length * share
    operations, rate = work.rows * work.length * work.ops, machine.vector.lane_rate(work.dtype)
    bill.compute(operations * share / rate, operations, rate)
    strip_bytes = work.length * width * work.dtype.itemsize
    in_flight = machine.streaming_units
    if isinstance(spec := machine.spec, GPUSpec):
        in_flight = spec.sm.count * max(1, spec.sm.max_threads // _BLOCK_THREADS)
        steps = ceil_div(work.length * width / splits, _BLOCK_THREADS * _UNROLL) * work.passes
        _wait_for_loads(bill, machine, ceil_div(strips * splits, in_flight) * steps)
    for index, flow in enumerate(flows):
        rereads = flow.nbytes * (work.passes - 1) * (1 - kept(machine.unit_memory, strip_bytes))
        rereads *= index == 0
        evicted = 1 - kept(machine.cache_bytes, strip_bytes * np.minimum(strips, in_flight))
        bill.move(flow, flow.nbytes + rereads, rereads * evicted, waste)
    if work.passes == 1:
        bill.extra_pass("partial_results", (splits > 1) * splits * work.rows * SUM_BYTES, 1)
        bill.plan["splits"] = splits
    bill.plan["algorithm"] = "strips"
    return bill


def scans(machine: Machine, work: Scan, flows: Sequence[OperandTraffic]) -> list[Bill]:
    if np.all(work.stride > 1):
        return [_strided_scan(machine, work, flows)]
    if isinstance(machine.spec, CPUSpec):
        bill, share = shared_out(machine, work.rows)
        elements = work.rows * work.length
        rate = machine.vector.lane_rate(work.dtype)
        bill.compute(elements * share * _ADD_LATENCY_CYCLES, elements, rate)
        bill.move_once(flows)
        bill.plan["algorithm"] = "serial"
        return [bill]
    return [_tree_scan(machine, work, flows, split) for split in (False, True)]


def _tree_scan(machine: Machine, work: Scan, flows: Sequence[OperandTraffic], split: bool) -> Bill:
    """A unit scans a row a chunk at a time, up a tree and down again, carrying the total on.

    With `split`, the chunks go to different units. A first launch then sums each chunk.
    """
    chunks = ceil_div(work.length, machine.block_elements)
    bill, share = shared_out(machine, work.rows * (chunks if split else 1))
    operations = work.rows * work.length * (3 if split else 2)
    rate = machine.vector.lane_rate(work.dtype)
    bill.compute(operations * share / rate, operations, rate)
    if isinstance(spec := machine.spec, GPUSpec) and not split:
        threads = np.clip(work.length / _UNROLL, WARP, machine.block_elements / _UNROLL)
        waves = ceil_div(work.rows * threads, spec.sm.count * spec.sm.max_threads)
        _wait_for_loads(bill, machine, waves * chunks)
    for flow in flows:
        # GPU blocks look back at their neighbours' totals, and so need not read the input twice.
        again = flow.nbytes * (split and not flow.written and not isinstance(spec, GPUSpec))
        bill.move(flow, flow.nbytes + again)
    if split:
        bill.extra_pass("partial_results", work.rows * chunks * SUM_BYTES, 1)
    bill.plan["algorithm"] = "split_rows" if split else "whole_rows"
    return bill


def _strided_scan(machine: Machine, work: Scan, flows: Sequence[OperandTraffic]) -> Bill:
    """One lane walks each row from end to end, so few rows leave the device waiting."""
    _, strips, waste = _strips(machine, work)
    bill, share = shared_out(machine, strips)
    elements, rate = work.rows * work.length, machine.vector.lane_rate(work.dtype)
    bill.compute(
        np.maximum(elements * share / rate, work.length * _ADD_LATENCY_CYCLES), elements, rate
    )
    if isinstance(spec := machine.spec, GPUSpec):
        waves = ceil_div(work.rows, spec.sm.count * spec.sm.max_threads)
        _wait_for_loads(bill, machine, waves * ceil_div(work.length, _UNROLL))
    for flow in flows:
        bill.move(flow, waste=waste)
    bill.plan["algorithm"] = "strips"
    return bill


def _strips(machine: Machine, work: Reduction | Scan) -> tuple[Num, Num, Num]:
    """A strip's rows, the number of strips, and the bus time of lines that two of them share."""
    line, itemsize = machine.levels[machine.cache or machine.main].line, work.dtype.itemsize
    lanes = WARP if isinstance(machine.spec, GPUSpec) else max(1, line // itemsize)
    width = np.minimum(work.stride, lanes)
    strips = np.maximum(1, work.rows / work.stride * ceil_div(work.stride, width))
    run = work.stride * itemsize
    return width, strips, np.where(work.stride > lanes, pad(run, line) / run, 1)


def _wait_for_loads(bill: Bill, machine: Machine, steps: Num) -> None:
    bill.busy("row_latency", steps * machine.spec.gm.latency * machine.spec.clock)
