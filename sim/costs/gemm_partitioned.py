"""GEMM on a few large units (SDNN engines, CPU cores) that keep weights and stream rows past."""

from collections.abc import Sequence

from xpusim.configs.specs import CPUSpec, XPUSpec
from xpusim.memory.space import round_up
from xpusim.sim.costs.bill import Bill, Cost, ceil_div
from xpusim.sim.machine import Engine, Machine
from xpusim.sim.work import Flow, Gemm


def gemm(machine: Machine, engine: Engine, work: Gemm, flows: Sequence[Flow]) -> Cost:
    """The cost with the fastest way to cut the output into one rectangle for each unit."""
    spec = machine.spec
    if engine is machine.matrix:
        assert isinstance(spec, XPUSpec)
        block, held_bytes = (spec.sdnn.block,) * 3, spec.sdnn.weight_memory
        rate = engine.macs_per_cycle[work.dtype.name]
    elif isinstance(spec, XPUSpec):
        block, held_bytes = (1, spec.cluster.cores, 1), spec.cluster.shared_memory
        rate = engine.lane_rate(work.dtype)
    else:
        assert isinstance(spec, CPUSpec)
        block, held_bytes = (1, max(1, spec.core.vector // work.dtype.itemsize), 1), spec.core.cache
        rate = engine.lane_rate(work.dtype)
    row_blocks, column_blocks = ceil_div(work.m, block[0]), ceil_div(work.n, block[1])
    depth = round_up(work.k, block[2])

    def with_parts(column_parts: int) -> Cost:
        rows = ceil_div(row_blocks, engine.units // column_parts) * block[0]
        columns = ceil_div(column_blocks, column_parts) * block[1]
        down, across = ceil_div(work.m, max(1, rows)), ceil_div(work.n, max(1, columns))
        # Weights that outgrow the unit's memory are taken in turns, and the rows read each time.
        passes = max(1, ceil_div(min(columns, work.n) * work.k * work.dtype.itemsize, held_bytes))
        bill = Bill(machine, engine, down * across)
        bill.compute(rows * columns * depth / rate, 2 * work.m * work.n * work.k)
        for flow in flows:
            if flow.operand == work.a:
                misses = 1 if flow.nbytes <= machine.cache_bytes else passes
                bill.move(flow, flow.nbytes * across * passes, flow.nbytes * misses)
            else:
                bill.move(flow, flow.nbytes * down if flow.operand == work.b else None)
        return bill.total(tile=f"{rows}x{columns}", blocks=down * across, weight_passes=passes)

    choices = range(1, max(1, min(engine.units, column_blocks)) + 1)
    return min(map(with_parts, choices), key=lambda cost: cost.seconds)
