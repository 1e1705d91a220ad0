"""GEMM on a few large units (SDNN engines, CPU cores) that keep weights and stream rows past."""

from abc import abstractmethod
from functools import cache
from math import isqrt, prod
from typing import NamedTuple

import numpy as np

from xpusim.configs.coefficients import MainLoop
from xpusim.configs.specs import CPUSpec, XPUSpec
from xpusim.memory.dtypes import float32
from xpusim.memory.space import round_up
from xpusim.numerics.arrays import Array
from xpusim.sim.costs.accumulator import CostAccumulator, Label
from xpusim.sim.costs.convolution import implicit_gemm, with_direct
from xpusim.sim.costs.formulas import (
    MATRIX_STEP,
    SUM_BYTES,
    WIDEN_OPS,
    ceil_div,
    hit_rate,
    pad,
    reload_factor,
)
from xpusim.sim.costs.hardware import Algorithms, DotCycles, Engine, Machine
from xpusim.sim.programs import Product
from xpusim.sim.work import Convolution, Gemm, Operands


class GemmUnit(NamedTuple):
    """The unit that multiplies: its peak rate, the m, n and k it pads to, and what it can hold."""

    engine: Engine
    peak: float
    block: tuple[int, ...]
    memory: int


class PartitionedMachine(Machine):
    """A machine whose products are cut into one rectangle for each unit."""

    spec: XPUSpec | CPUSpec

    @abstractmethod
    def gemm_unit(self, work: Gemm) -> GemmUnit: ...

    def vector_unit(self, work: Gemm, lanes: int) -> GemmUnit:
        rate = self.vector.lane_rate(work.dtype)
        return GemmUnit(self.vector, rate, (1, lanes, 1), self.unit_memory)

    def dot_cycles(self, dot: Product, threads: int, active: int) -> DotCycles:
        sizes, loop = [dot.m, dot.n, dot.k], self.spec.gemm
        engine, peak, _, _ = self.gemm_unit(Gemm(dot.m, dot.n, dot.k, dot.dtype))
        if engine is self.matrix:
            sizes = [round_up(size, MATRIX_STEP) for size in sizes]
        rate = peak * min(1, engine.units / active) * loop.efficiency
        return DotCycles(engine, peak, prod(sizes) * reload_factor(loop, dot.m, dot.n) / rate)


def _gemms(machine: PartitionedMachine, work: Gemm, operands: Operands) -> list[CostAccumulator]:
    return [_partitioned(machine, machine.spec.gemm, work, operands)]


def _convolutions(
    machine: PartitionedMachine, work: Convolution, operands: Operands
) -> list[CostAccumulator]:
    implicit = _partitioned(machine, machine.spec.conv, implicit_gemm(work), operands)
    return with_direct(machine, work, operands, {"implicit_gemm": implicit})


ALGORITHMS: dict[type, Algorithms] = {
    Gemm: Algorithms(_gemms),
    Convolution: Algorithms(_convolutions, lambda _, work: work.groups > 1),
}


def _partitioned(
    machine: PartitionedMachine, loop: MainLoop, work: Gemm, operands: Operands
) -> CostAccumulator:
    """A plan for each way to cut the output into one rectangle for each unit."""
    engine, peak, block, held_bytes = machine.gemm_unit(work)
    column_parts, row_parts = _cuts(engine.units)
    # Whole products are distributed first; the units left for each then share its rows.
    sharing = np.maximum(1, row_parts // np.maximum(1, work.batch))
    turns = ceil_div(work.batch, row_parts)
    rows = np.maximum(block[0], pad(work.m / sharing, block[0]))
    columns = np.maximum(block[1], pad(work.n / column_parts, block[1]))
    down, across = ceil_div(work.m, rows), ceil_div(work.n, columns)
    # Weights that outgrow the unit's memory are taken in turns, and the rows read each time.
    # Where the sums are the smaller, they stay instead, and k streams past.
    column_bytes = work.k * work.stored_b.bits / 8
    held = np.minimum(columns, work.n) * np.minimum(column_bytes, rows * SUM_BYTES)
    passes = np.maximum(1, ceil_div(held, held_bytes))
    active = np.minimum(work.batch, row_parts) * down * across
    accumulator = CostAccumulator(machine, engine, active)
    cycles = (
        turns
        * rows
        * columns
        * (pad(work.k, block[2]) + loop.prologue)
        * reload_factor(loop, rows, columns)
        / (peak * loop.efficiency)
    )
    if work.b_dtype:
        # Each rectangle widens its own weights: a core between products, and clusters beside them.
        vector = machine.vector
        widening = turns * columns * work.k * WIDEN_OPS / vector.lane_rate(float32)
        if engine is vector:
            cycles = cycles + widening
        else:
            accumulator.busy("widen_weights", widening * active / vector.units)
    accumulator.compute(cycles, 2 * work.batch * work.m * work.n * work.k, 2 * peak)
    for traffic in operands:
        if traffic.operand == work.a:
            evicted = 1 - hit_rate(machine.cache_bytes, traffic.nbytes / np.maximum(1, work.batch))
            accumulator.move(
                traffic,
                traffic.nbytes * np.maximum(1, across) * passes,
                traffic.nbytes * (passes - 1) * evicted,
            )
        else:
            accumulator.move(
                traffic, traffic.nbytes * np.maximum(1, down) if traffic.operand == work.b else None
            )
    accumulator.plan.update(
        tile=Label("{}x{}".format, (rows, columns)),
        blocks=work.batch * down * across,
        weight_passes=passes,
    )
    return accumulator


@cache
def _cuts(units: int) -> Array:
    """Parts across and down. Half or a quarter of the units may do better: they reread less."""
    usable = {units >> shift for shift in range(units.bit_length())}
    cuts = {(n // parts, n // (n // parts)) for n in usable for parts in range(1, isqrt(n) + 1)}
    return np.array(sorted(cuts | {cut[::-1] for cut in cuts}), float).T
