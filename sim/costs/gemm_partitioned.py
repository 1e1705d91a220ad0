"""GEMM on a few large units (SDNN engines, CPU cores) that keep weights and stream rows past."""

from collections.abc import Sequence
from functools import cache
from math import isqrt

import numpy as np

from xpusim.configs.specs import CPUSpec, XPUSpec
from xpusim.numerics.arrays import Array
from xpusim.sim.costs.bill import Bill
from xpusim.sim.costs.formulas import SUM_BYTES, ceil_div, kept, pad, reload_factor
from xpusim.sim.machine import Machine
from xpusim.sim.work import Gemm, OperandTraffic


def gemm(
    machine: Machine, work: Gemm, flows: Sequence[OperandTraffic], gathers: bool = False
) -> Bill:
    """The bill for each way to cut the output into one rectangle for each unit.

    `gathers` says that the rows are a convolution's windows.
    """
    spec, engine, itemsize = machine.spec, machine.matrix, work.dtype.itemsize
    if work.matrix_engine and engine and engine.supports(work.dtype):
        assert isinstance(spec, XPUSpec)
        block, held_bytes = (spec.sdnn.block,) * 3, spec.sdnn.weight_memory
        peak = engine.macs_per_cycle[work.dtype.name]
    else:
        engine, held_bytes = machine.vector, machine.unit_memory
        lanes = spec.cluster.cores if isinstance(spec, XPUSpec) else 1
        if isinstance(spec, CPUSpec):
            lanes = max(1, spec.core.vector // itemsize)
        block, peak = (1, lanes, 1), engine.lane_rate(work.dtype)
    assert isinstance(spec, XPUSpec | CPUSpec)
    loop = spec.conv if gathers else spec.gemm

    column_parts, row_parts = _cuts(engine.units)
    # Whole products are dealt out first; the units left for each then share its rows.
    sharing = np.maximum(1, row_parts // np.maximum(1, work.batch))
    turns = ceil_div(work.batch, row_parts)
    rows = np.maximum(block[0], pad(work.m / sharing, block[0]))
    columns = np.maximum(block[1], pad(work.n / column_parts, block[1]))
    down, across = ceil_div(work.m, rows), ceil_div(work.n, columns)
    # Weights that outgrow the unit's memory are taken in turns, and the rows read each time.
    # Where the sums are the smaller, they stay instead, and k streams past.
    held = np.minimum(columns, work.n) * np.minimum(work.k * itemsize, rows * SUM_BYTES)
    passes = np.maximum(1, ceil_div(held, held_bytes))
    bill = Bill(machine, engine, np.minimum(work.batch, row_parts) * down * across)
    cycles = (
        turns
        * rows
        * columns
        * (pad(work.k, block[2]) + loop.prologue)
        * reload_factor(loop, rows, columns)
        / (peak * loop.efficiency)
    )
    bill.compute(cycles, 2 * work.batch * work.m * work.n * work.k, 2 * peak)
    for flow in flows:
        if flow.operand == work.a:
            evicted = 1 - kept(machine.cache_bytes, flow.nbytes / np.maximum(1, work.batch))
            bill.move(
                flow,
                flow.nbytes * np.maximum(1, across) * passes,
                flow.nbytes * (passes - 1) * evicted,
            )
        else:
            bill.move(flow, flow.nbytes * np.maximum(1, down) if flow.operand == work.b else None)
    bill.plan.update(
        tile=lambda chosen: f"{chosen(rows):.0f}x{chosen(columns):.0f}",
        blocks=work.batch * down * across,
        weight_passes=passes,
    )
    return bill


@cache
def _cuts(units: int) -> Array:
    """Parts across and down. Half or a quarter of the units may do better: they reread less."""
    usable = {units >> shift for shift in range(units.bit_length())}
    cuts = {(n // parts, n // (n // parts)) for n in usable for parts in range(1, isqrt(n) + 1)}
    return np.array(sorted(cuts | {cut[::-1] for cut in cuts}), float).T
