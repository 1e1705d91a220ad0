"""Reductions and scans, whose cost depends on how their rows lie in memory.

Along a strided axis neighbouring rows share lines, so a unit takes a *strip*: as many rows side by
side as its lanes load at once. The constants are counted or assumed, not fitted.
"""

import numpy as np

from xpusim.sim.costs.accumulator import CostAccumulator
from xpusim.sim.costs.formulas import SUM_BYTES, Num, anywhere, ceil_div, hit_rate, pad
from xpusim.sim.costs.hardware import Machine
from xpusim.sim.work import Operands, Reduction, Scan

_BLOCK_THREADS = 1024
# The loads that an unrolled GPU thread has in flight.
_UNROLL = 4
# Each sum of a serial scan waits for the one before it.
_ADD_LATENCY_CYCLES = 4
_SPLITS = 4.0 ** np.arange(7)


def branches(_: Machine, work: Reduction | Scan) -> bool:
    return work.stride > 1


def distribute_tasks(machine: Machine, tasks: Num) -> tuple[CostAccumulator, Num]:
    """An accumulator for equal, indivisible tasks, and the busiest unit's share of them."""
    active = np.clip(tasks, 1, machine.streaming_units)
    share = ceil_div(tasks, active) / np.maximum(1, tasks)
    accumulator = CostAccumulator(machine, machine.vector, active, share * active)
    accumulator.plan["blocks"] = tasks
    return accumulator, share


def strided_reduction(machine: Machine, work: Reduction, operands: Operands) -> CostAccumulator:
    """Each lane keeps one row's result, so nothing is combined across lanes.

    A single pass may be split along the rows, at the price of a second launch over the partial
    results. Several passes read their strips again, unless these stay on chip or in the cache.
    """
    width, strips, waste = _strips(machine, work)
    splits = _SPLITS if work.passes == 1 else 1
    accumulator, share = distribute_tasks(machine, strips * splits)
    accumulator.busiest_elements = work.rows * work.length * share
    operations, rate = work.rows * work.length * work.ops, machine.vector.lane_rate(work.dtype)
    accumulator.compute(operations * share / rate, operations, rate)
    strip_bytes = work.length * width * work.dtype.itemsize
    in_flight = machine.streaming_units
    if threads := machine.threads:
        in_flight *= max(1, threads.per_unit // _BLOCK_THREADS)
        steps = ceil_div(work.length * width / splits, _BLOCK_THREADS * _UNROLL) * work.passes
        _wait_for_loads(accumulator, machine, ceil_div(strips * splits, in_flight) * steps)
    for index, traffic in enumerate(operands):
        rereads = (
            traffic.nbytes * (work.passes - 1) * (1 - hit_rate(machine.unit_memory, strip_bytes))
        )
        rereads *= index == 0
        evicted = 1 - hit_rate(machine.cache_bytes, strip_bytes * np.minimum(strips, in_flight))
        accumulator.move(traffic, traffic.nbytes + rereads, rereads * evicted, waste)
    if work.passes == 1:
        accumulator.extra_pass("partial_results", (splits > 1) * splits * work.rows * SUM_BYTES, 1)
        accumulator.plan["splits"] = splits
    accumulator.plan["algorithm"] = "strips"
    return accumulator


def serial_scans(machine: Machine, work: Scan, operands: Operands) -> list[CostAccumulator]:
    """Each unit adds up a row one element after another."""
    if anywhere(work.stride > 1):
        return [_strided_scan(machine, work, operands)]
    accumulator, share = distribute_tasks(machine, work.rows)
    elements, rate = work.rows * work.length, machine.vector.lane_rate(work.dtype)
    accumulator.compute(elements * share * _ADD_LATENCY_CYCLES, elements, rate)
    accumulator.move_once(operands)
    accumulator.plan["algorithm"] = "serial"
    return [accumulator]


def tree_scans(
    machine: Machine, work: Scan, operands: Operands, looks_back: bool = False
) -> list[CostAccumulator]:
    """A block that `looks_back` at its neighbours' totals need not read the input twice."""
    if anywhere(work.stride > 1):
        return [_strided_scan(machine, work, operands)]
    return [_tree_scan(machine, work, operands, split, looks_back) for split in (False, True)]


def _tree_scan(
    machine: Machine, work: Scan, operands: Operands, split: bool, looks_back: bool
) -> CostAccumulator:
    """A unit scans a row a chunk at a time, up a tree and down again, carrying the total on.

    With `split`, the chunks go to different units. A first launch then sums each chunk.
    """
    chunks = ceil_div(work.length, machine.block_elements)
    accumulator, share = distribute_tasks(machine, work.rows * (chunks if split else 1))
    operations = work.rows * work.length * (3 if split else 2)
    rate = machine.vector.lane_rate(work.dtype)
    accumulator.compute(operations * share / rate, operations, rate)
    if (threads := machine.threads) and not split:
        per_row = np.clip(work.length / _UNROLL, threads.warp, machine.block_elements / _UNROLL)
        waves = ceil_div(work.rows * per_row, machine.vector.units * threads.per_unit)
        _wait_for_loads(accumulator, machine, waves * chunks)
    for traffic in operands:
        again = traffic.nbytes * (split and not traffic.written and not looks_back)
        accumulator.move(traffic, traffic.nbytes + again)
    if split:
        accumulator.extra_pass("partial_results", work.rows * chunks * SUM_BYTES, 1)
    accumulator.plan["algorithm"] = "split_rows" if split else "whole_rows"
    return accumulator


def _strided_scan(machine: Machine, work: Scan, operands: Operands) -> CostAccumulator:
    """One lane walks each row from end to end, so few rows leave the device waiting."""
    _, strips, waste = _strips(machine, work)
    accumulator, share = distribute_tasks(machine, strips)
    elements, rate = work.rows * work.length, machine.vector.lane_rate(work.dtype)
    accumulator.compute(
        np.maximum(elements * share / rate, work.length * _ADD_LATENCY_CYCLES), elements, rate
    )
    if threads := machine.threads:
        waves = ceil_div(work.rows, machine.vector.units * threads.per_unit)
        _wait_for_loads(accumulator, machine, waves * ceil_div(work.length, _UNROLL))
    for traffic in operands:
        accumulator.move(traffic, waste=waste)
    accumulator.plan["algorithm"] = "strips"
    return accumulator


def _strips(machine: Machine, work: Reduction | Scan) -> tuple[Num, Num, Num]:
    """A strip's rows, the number of strips, and the bus time of lines that two of them share."""
    line, itemsize = machine.levels[machine.cache or machine.main].line, work.dtype.itemsize
    lanes = machine.threads.warp if machine.threads else max(1, line // itemsize)
    width = np.minimum(work.stride, lanes)
    strips = np.maximum(1, work.rows / work.stride * ceil_div(work.stride, width))
    run = work.stride * itemsize
    return width, strips, np.where(work.stride > lanes, pad(run, line) / run, 1)


def _wait_for_loads(accumulator: CostAccumulator, machine: Machine, steps: Num) -> None:
    accumulator.busy("row_latency", steps * machine.spec.gm.latency * machine.spec.clock)
