"""Work that touches each byte about once: streams, reductions, permutations."""

from collections.abc import Sequence
from math import gcd, prod

import numpy as np

from xpusim.configs.specs import CPUSpec, GPUSpec
from xpusim.memory.dtypes import DType
from xpusim.numerics.arrays import Shape
from xpusim.sim.costs.bill import Bill
from xpusim.sim.costs.formulas import VECTOR_BYTES, Num, ceil_div, clamp, kept, pad
from xpusim.sim.machine import Machine
from xpusim.sim.work import OperandTraffic, Permutation, Reduction, Streaming

# A permutation is staged on chip in square tiles, so that reads and writes both run along lines.
_TRANSPOSE_TILE = 32
_PAGE_BYTES = 4096
_L1_BYTES = 32 * 2**10


def _dealt(machine: Machine, elements: Num, dtype: DType, slots: Num, operations: Num) -> Bill:
    """Elements dealt to the vector units in blocks, a wave at a time, for `slots` lane-cycles."""
    engine, block = machine.vector, machine.block_elements
    blocks = np.maximum(1, ceil_div(elements, block))
    active = np.minimum(blocks, machine.streaming_units)
    waves = ceil_div(blocks, active)
    busiest_share = np.minimum(1, waves * block / np.maximum(1, elements))
    bill = Bill(machine, engine, active, busiest_share * active)
    rate = engine.lane_rate(dtype)
    bill.compute(slots * busiest_share / rate, operations, rate)
    bill.busiest_elements = elements * busiest_share
    bill.plan.update(blocks=blocks, waves=waves)
    return bill


def streaming(machine: Machine, work: Streaming, flows: Sequence[OperandTraffic]) -> Bill:
    operations = work.elements * work.ops
    bill = _dealt(machine, work.elements, work.dtype, operations, operations)
    bill.move_once(flows)
    return bill


def reduction(machine: Machine, work: Reduction, flows: Sequence[OperandTraffic]) -> Bill:
    spec, elements = machine.spec, work.rows * work.length
    bill = _dealt(machine, elements, work.dtype, elements * work.ops, elements * work.ops)
    # A row that is split between units has partial results, which meet in memory.
    round_trip = 2 * min(level.latency for level in machine.levels.values() if level.size)
    bill.delay((work.rows < bill.plan["blocks"]) * round_trip)
    if work.passes == 1 or not flows:
        bill.move_once(flows)
        return bill
    row_bytes = work.length * work.dtype.itemsize
    efficiency: Num = 1
    if isinstance(spec, GPUSpec):
        rows = spec.rows
        on_chip = kept(rows.on_chip, row_bytes)
        resident = (
            np.minimum(
                work.rows, rows.softmax_in_flight if work.passes > 2 else rows.norm_in_flight
            )
            * row_bytes
        )
        fitting = np.minimum(1, machine.cache_bytes / np.maximum(1, resident))
        hits = np.power(fitting, rows.steepness)  # `**` rounds a lone number differently
        missed = (1 - on_chip) * (1 - hits) * rows.reread
        # Each pass ends in a barrier, so a wave of rows takes a few memory latencies at least.
        threads = clamp(row_bytes / VECTOR_BYTES / rows.vectors_per_thread, 32, 1024)
        waves = np.maximum(1, work.rows * threads / (spec.sm.max_threads * spec.sm.count))
        bill.busy("row_latency", waves * work.passes * rows.pass_cycles)
        efficiency = rows.efficiency * np.where(row_bytes % VECTOR_BYTES, rows.unaligned, 1)
    else:
        on_chip = kept(machine.unit_memory, row_bytes)
        missed = (1 - on_chip) * (1 - kept(machine.cache_bytes, row_bytes))
    source, *others = flows
    rereads = source.nbytes * (work.passes - 1)
    bill.move(source, source.nbytes + rereads * (1 - on_chip), rereads * missed)
    bill.move_once(others)
    bill.derate(efficiency)
    return bill


def permutation(machine: Machine, work: Permutation, flows: Sequence[OperandTraffic]) -> Bill:
    shape, axes = merge_axes(work.shape, work.axes)
    elements, itemsize = prod(shape), work.dtype.itemsize
    tile = None
    if len(shape) < 2 or elements == 0:
        read_run = write_run = staged = elements
    elif axes[-1] == len(shape) - 1:
        read_run, write_run, staged = elements, shape[-1], elements
    else:
        across, down = shape[-1], shape[axes[-1]]
        tile = [min(_TRANSPOSE_TILE, 1 << (dim - 1).bit_length()) for dim in (down, across)]
        staged = elements // (across * down) * pad(down, tile[0]) * pad(across, tile[1])
        # Rows that follow one another in memory join into one run.
        read_run = across * down if axes[-1] == len(shape) - 2 else across
        write_run = across * down if axes[-2] == len(shape) - 1 else down
    # Every slot of a tile, filled or not, is stored on chip and loaded again.
    slots, efficiency = 2 * staged, 1.0
    spec = machine.spec
    if tile and isinstance(spec, CPUSpec):
        # Rows a multiple of the page apart fall in the same cache sets, and evict one another.
        crowding = max(1, gcd(across * itemsize, _PAGE_BYTES) / spec.llc.line)
        column = down * spec.llc.line
        cycles = spec.core.transpose_cycles
        cycles += spec.core.transpose_miss_cycles * (1 - kept(_L1_BYTES, column))
        overflow = np.log2(max(1, column * crowding / _L1_BYTES)) * (crowding > 1)
        cycles += spec.core.transpose_conflict_cycles * overflow
        slots = elements * cycles * machine.vector.lane_rate(work.dtype)
        efficiency = spec.core.transpose_efficiency
    bill = _dealt(machine, staged, work.dtype, slots + elements * work.ops, elements * work.ops)
    for flow in flows:
        line = machine.levels[machine.cache or flow.level].line
        run = max(1, (write_run if flow.written else read_run) * itemsize)
        refetched = 0
        if machine.cache and tile and flow.written and down > tile[0]:
            # A line that straddles two tiles is written twice, unless it outlasts a strip of them.
            straddling = (1 - gcd(down * itemsize, line) / line) * line / (tile[0] * itemsize)
            evicted = 1 - kept(machine.cache_bytes, 2 * tile[0] * across * itemsize)
            refetched = flow.nbytes * min(1, straddling) * evicted
        bill.move(flow, flow.nbytes + refetched, refetched, pad(run, line) / run)
    bill.derate(efficiency)
    if tile:
        bill.plan["tile"] = f"{tile[0]}x{tile[1]}"
    return bill


def merge_axes(shape: Shape, axes: Shape) -> tuple[Shape, Shape]:
    """The same permutation without unit axes, and with axes that move together as one."""
    kept = [axis for axis in axes if shape[axis] != 1]
    position = {axis: index for index, axis in enumerate(sorted(kept))}
    groups: list[list[int]] = []
    for axis in kept:
        if groups and position[axis] == position[groups[-1][-1]] + 1:
            groups[-1].append(axis)
        else:
            groups.append([axis])
    in_order = sorted(groups)
    merged = tuple(prod(shape[axis] for axis in group) for group in in_order)
    return merged, tuple(in_order.index(group) for group in groups)
