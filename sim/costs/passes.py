"""Work that touches each byte about once: streams, reductions, permutations."""

from math import gcd, prod

from xpusim.memory.dtypes import DType
from xpusim.numerics.arrays import Shape
from xpusim.sim.costs import strided
from xpusim.sim.costs.accumulator import CostAccumulator
from xpusim.sim.costs.formulas import Num, anywhere, ceil_div, hit_rate, larger, pad, smaller
from xpusim.sim.costs.hardware import Algorithms, Machine
from xpusim.sim.work import (
    BlockQuantising,
    Operands,
    Permutation,
    Reduction,
    RowQuantising,
    Streaming,
)

# A permutation is staged on chip in square tiles, so that reads and writes both run along lines.
_TRANSPOSE_TILE = 32


def _distribute_elements(
    machine: Machine, elements: Num, dtype: DType, slots: Num, operations: Num, parts: Num = 0
) -> CostAccumulator:
    """Blocks of elements over the vector units, a wave at a time, for `slots` lane-cycles."""
    engine, block = machine.vector, machine.block_elements
    if anywhere(parts > 0):
        block = larger(block, (parts > 0) * ceil_div(elements, larger(1, parts)))
    blocks = larger(1, ceil_div(elements, block))
    active = smaller(blocks, machine.streaming_units)
    waves = ceil_div(blocks, active)
    busiest_share = smaller(1, waves * block / larger(1, elements))
    accumulator = CostAccumulator(machine, engine, active, busiest_share * active)
    rate = engine.lane_rate(dtype)
    accumulator.compute(slots * busiest_share / rate, operations, rate)
    accumulator.busiest_elements = elements * busiest_share
    accumulator.plan.update(blocks=blocks, waves=waves)
    return accumulator


def streaming(machine: Machine, work: Streaming, operands: Operands) -> list[CostAccumulator]:
    operations = work.elements * work.ops
    accumulator = _distribute_elements(
        machine, work.elements, work.dtype, operations, operations, work.parts
    )
    accumulator.move_once(operands)
    return [accumulator]


def reduction(machine: Machine, work: Reduction, operands: Operands) -> list[CostAccumulator]:
    if anywhere(work.stride > 1):
        return [strided.strided_reduction(machine, work, operands)]
    elements = work.rows * work.length
    operations = elements * work.ops
    accumulator = _distribute_elements(machine, elements, work.dtype, operations, operations)
    # A row that is split between units has partial results, which meet in memory.
    round_trip = 2 * min(level.latency for level in machine.levels.values() if level.size)
    accumulator.delay((work.rows < accumulator.plan["blocks"]) * round_trip)
    if work.passes > 1 and operands:
        rows, source, operands = machine.row_passes(work), operands[0], operands[1:]
        if rows.latency_cycles is not None:
            accumulator.busy("row_latency", rows.latency_cycles)
        again = source.nbytes * (work.passes - 1)
        accumulator.move(source, source.nbytes + again * (1 - rows.on_chip), again * rows.missed)
        accumulator.derate(rows.efficiency)
    accumulator.move_once(operands)
    return [accumulator]


def permutation(machine: Machine, work: Permutation, operands: Operands) -> list[CostAccumulator]:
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
    slots: float = 2 * staged
    efficiency = 1.0
    if tile and (untiled := machine.untiled_transpose(down, across * itemsize)):
        cycles, efficiency = untiled
        slots = elements * cycles * machine.vector.lane_rate(work.dtype)
    ops = elements * work.ops
    accumulator = _distribute_elements(machine, staged, work.dtype, slots + ops, ops)
    for traffic in operands:
        line = machine.levels[machine.cache or traffic.level].line
        run = max(1, (write_run if traffic.written else read_run) * itemsize)
        refetched = 0
        if machine.cache and tile and traffic.written and down > tile[0]:
            # A line that straddles two tiles is written twice, unless it outlasts a strip of them.
            straddling = (1 - gcd(down * itemsize, line) / line) * line / (tile[0] * itemsize)
            evicted = 1 - hit_rate(machine.cache_bytes, 2 * tile[0] * across * itemsize)
            refetched = traffic.nbytes * min(1, straddling) * evicted
        accumulator.move(traffic, traffic.nbytes + refetched, refetched, pad(run, line) / run)
    accumulator.derate(efficiency)
    if tile:
        accumulator.plan["tile"] = f"{tile[0]}x{tile[1]}"
    return [accumulator]


def merge_axes(shape: Shape, axes: Shape) -> tuple[Shape, Shape]:
    """The same permutation without unit axes, and with axes that move together as one."""
    moved = [axis for axis in axes if shape[axis] != 1]
    position = {axis: index for index, axis in enumerate(sorted(moved))}
    groups: list[list[int]] = []
    for axis in moved:
        if groups and position[axis] == position[groups[-1][-1]] + 1:
            groups[-1].append(axis)
        else:
            groups.append([axis])
    in_order = sorted(groups)
    merged = tuple(prod(shape[axis] for axis in group) for group in in_order)
    return merged, tuple(in_order.index(group) for group in groups)


ALGORITHMS: dict[type, Algorithms] = {
    Streaming: Algorithms(streaming),
    Reduction: Algorithms(reduction, strided.branches),
    BlockQuantising: Algorithms(streaming),
    RowQuantising: Algorithms(reduction),
    Permutation: Algorithms(permutation),
}
