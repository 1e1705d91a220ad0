"""Work that touches each byte once: streaming passes, reductions, permutations, transfers."""

from collections.abc import Sequence
from math import prod

from xpusim.configs.specs import AcceleratorSpec
from xpusim.memory.dtypes import DType, Shape
from xpusim.sim.costs.bill import Bill, Cost, ceil_div
from xpusim.sim.machine import Machine
from xpusim.sim.work import Flow, Permutation, Reduction, Streaming, Transfer

# A permutation is staged on chip in square tiles, so that reads and writes both run along lines.
_TRANSPOSE_TILE = 32


class _Pass:
    """Elements dealt to the vector units in blocks, one wave at a time."""

    def __init__(self, machine: Machine, elements: int, dtype: DType, operations: float) -> None:
        engine, block = machine.vector, machine.block_elements
        self.blocks = max(1, ceil_div(elements, block))
        self.waves = ceil_div(self.blocks, engine.units)
        busiest_share = min(1, self.waves * block / max(1, elements))
        self.imbalance = busiest_share * min(self.blocks, engine.units)
        self.bill = Bill(machine, engine, self.blocks)
        self.bill.compute(operations * busiest_share / engine.lane_rate(dtype), operations)

    def total(self, **plan: int | str) -> Cost:
        return self.bill.total(self.imbalance, blocks=self.blocks, waves=self.waves, **plan)


def streaming(machine: Machine, work: Streaming, flows: Sequence[Flow]) -> Cost:
    sweep = _Pass(machine, work.elements, work.dtype, work.elements * work.ops)
    sweep.bill.move_once(flows)
    return sweep.total()


def reduction(machine: Machine, work: Reduction, flows: Sequence[Flow]) -> Cost:
    elements = work.rows * work.length
    sweep = _Pass(machine, elements, work.dtype, elements * work.ops)
    sweep.bill.move_once(flows)
    if sweep.blocks > work.rows:
        # A row is split between units, whose partial results meet in memory.
        sweep.bill.delay(2 * min(level.latency for level in machine.levels.values() if level.size))
    return sweep.total()


def permutation(machine: Machine, work: Permutation, flows: Sequence[Flow]) -> Cost:
    shape, axes = _merge_axes(work.shape, work.axes)
    elements = prod(shape)
    plan: dict[str, int | str] = {}
    if len(shape) < 2 or elements == 0:
        read_run = write_run = staged = elements
    elif axes[-1] == len(shape) - 1:
        read_run, write_run, staged = elements, shape[-1], elements
    else:
        across, down = shape[-1], shape[axes[-1]]
        width, height = (
            min(_TRANSPOSE_TILE, 1 << (dim - 1).bit_length()) for dim in (across, down)
        )
        padded = ceil_div(across, width) * width * ceil_div(down, height) * height
        staged = elements // (across * down) * padded
        # Rows that follow one another in memory join into one run.
        read_run = across * down if axes[-1] == len(shape) - 2 else across
        write_run = across * down if axes[-2] == len(shape) - 1 else down
        plan["tile"] = f"{height}x{width}"
    sweep = _Pass(machine, staged, work.dtype, 0)
    for flow in flows:
        line = machine.levels[machine.cache or flow.level].line
        run = max(1, (write_run if flow.written else read_run) * work.dtype.itemsize)
        sweep.bill.move(flow, waste=ceil_div(run, line) * line / run)
    # Every slot of a tile, filled or not, is stored on chip and loaded again.
    slots = 2 * staged * sweep.imbalance / min(sweep.blocks, machine.vector.units)
    sweep.bill.compute(slots / machine.vector.lane_rate(work.dtype), 0)
    return sweep.total(**plan)


def transfer(machine: Machine, work: Transfer, flows: Sequence[Flow]) -> Cost:
    spec = machine.spec
    assert isinstance(spec, AcceleratorSpec)
    cost = Cost(spec.link.latency, {"link": work.nbytes / spec.link.bandwidth})
    for flow in flows:
        cost.count_bytes(flow.level, flow.nbytes, flow.written)
        if flow.level in machine.levels:
            seconds = flow.nbytes / machine.bandwidth(flow.level)
            cost.unit_seconds[flow.level] = cost.shared[flow.level] = seconds
    return cost


def _merge_axes(shape: Shape, axes: Shape) -> tuple[Shape, Shape]:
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
