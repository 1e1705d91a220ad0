"""GEMM on a GPU: thread blocks of output tiles, staged through shared memory, run in waves."""

from collections.abc import Sequence
from dataclasses import fields, replace
from math import isqrt

import numpy as np

from xpusim.configs.kernel_figures import MainLoop
from xpusim.configs.specs import GPUSpec
from xpusim.memory.dtypes import DType, float32, float64, int8
from xpusim.sim.costs import passes
from xpusim.sim.costs.bill import Bill
from xpusim.sim.costs.formulas import (
    SUM_BYTES,
    VECTOR_BYTES,
    Num,
    anywhere,
    ceil_div,
    kept,
    larger,
    pad,
    reload_factor,
    residency,
    smaller,
)
from xpusim.sim.costs.tiles import BATCHED_TILES, CONV_TILES, FMA_TILES, TENSOR_TILES, plans
from xpusim.sim.machine import Engine, Machine
from xpusim.sim.work import Gemm, OperandTraffic, Streaming, TileShape

SPLITS = (1, 2, 4, 8, 16, 32)
# Blocks are ordered so that this many rows and columns of tiles walk k together.
GROUP_ROWS, GROUP_COLUMNS = 8, 16
# With this many warps an SM always has one ready to issue.
_ENOUGH_WARPS = 16
_THIN = 4
_NARROWEST_TENSOR_TILE = 32


def tensor_rate(machine: Machine, dtype: DType, tf32: bool, aligned: bool) -> float:
    """Multiply-accumulates a cycle on one SM's tensor cores; 0 where they cannot be used."""
    spec, engine = machine.spec, machine.matrix
    assert isinstance(spec, GPUSpec)
    assert engine is not None
    rate = engine.macs_per_cycle.get("tf32" if tf32 and dtype == float32 else dtype.name, 0)
    # One float64 fills a lane's operand, so no row can start in the middle of one.
    return rate if aligned or dtype == float64 else rate * spec.sm.unaligned_tensor_rate


def _summed_as(dtype: DType) -> DType:
    return float32 if dtype.is_float and dtype.itemsize == 2 else dtype


def fma_rate(machine: Machine, dtype: DType) -> float:
    return machine.vector.lane_rate(_summed_as(dtype))


def is_aligned(spec: GPUSpec, dtype: DType, *contiguous: Num) -> bool:
    """Whether rows of these lengths all start where tensor cores can load them."""
    return not any(
        anywhere(length * dtype.itemsize % spec.sm.tensor_alignment) for length in contiguous
    )


def engine_for(machine: Machine, work: Gemm) -> tuple[Engine, float]:
    spec = machine.spec
    assert isinstance(spec, GPUSpec)
    assert machine.matrix is not None
    depth = work.k // work.taps
    aligned = is_aligned(
        spec,
        work.dtype,
        work.m if work.trans_a else depth,
        depth if work.trans_b else work.n,
        work.n,
    )
    # Integer tensor cores read both operands along k.
    readable = work.dtype != int8 or (work.trans_b and not work.trans_a)
    if (
        work.matrix_engine
        and readable
        and (rate := tensor_rate(machine, work.dtype, work.tf32, aligned))
    ):
        return machine.matrix, rate
    return machine.vector, fma_rate(machine, work.dtype)


def is_thin(work: Gemm) -> bool:
    """Whether it is a few matrix-vector products, which would leave any tile almost empty."""
    most = 1 if anywhere(work.batch > 1) else _THIN
    return not (work.is_convolution or anywhere((work.m > most) & (work.n > most)))


def may_use_lanes(machine: Machine, work: Gemm) -> bool:
    """Whether a library would weigh its CUDA-core tiles for this product.

    It always takes tensor cores that run at their full rate on tiles that are not mostly padding.
    """
    engine, rate = engine_for(machine, work)
    if engine is machine.vector:
        return True
    unaligned = rate < tensor_rate(machine, work.dtype, work.tf32, aligned=True)
    narrow = anywhere(smaller(work.n, work.k) < _NARROWEST_TENSOR_TILE)
    return not work.is_convolution and (unaligned or narrow)


def algorithms(machine: Machine, work: Gemm, flows: Sequence[OperandTraffic]) -> list[Bill]:
    engine, rate = engine_for(machine, work)
    bills = [_gemm(machine, work, flows, engine, rate)]
    if engine is machine.matrix and may_use_lanes(machine, work):
        bills.append(_gemm(machine, work, flows, machine.vector, fma_rate(machine, work.dtype)))
    if is_thin(work):
        bills.append(_gemv(machine, work, flows))
    return bills


def _gemv(machine: Machine, work: Gemm, flows: Sequence[OperandTraffic]) -> Bill:
    """Every block streams a part of the matrix, and a second launch adds up their sums."""
    assert isinstance(machine.spec, GPUSpec)
    vectors, matrix = np.minimum(work.m, work.n), np.maximum(work.m, work.n) * work.k
    one_pass = Streaming(work.batch * matrix, _summed_as(work.dtype), 2 * vectors)
    bill = passes.streaming(machine, one_pass, flows)
    bill.derate(machine.spec.rows.efficiency)
    bill.extra_pass("split_k", work.batch * work.m * work.n * SUM_BYTES, launches=1)
    bill.plan["algorithm"] = "gemv"
    return bill


def _gemm(
    machine: Machine, work: Gemm, flows: Sequence[OperandTraffic], engine: Engine, rate: float
) -> Bill:
    spec = machine.spec
    assert isinstance(spec, GPUSpec)
    loops = (
        (spec.tensor_gemm, spec.tensor_conv)
        if engine is machine.matrix
        else (spec.fma_gemm, spec.fma_conv)
    )
    splits = (1,) if work.is_convolution or anywhere(work.batch > 1) else SPLITS
    tiles = CONV_TILES if work.is_convolution else BATCHED_TILES if splits == (1,) else FMA_TILES
    if engine is machine.vector:
        # A thread loads four elements at once, or two of float64.
        elements = VECTOR_BYTES // max(4, work.dtype.itemsize)
        ragged = (work.k % elements > 0) | (work.n % elements > 0)
        slowdown = 1 + spec.sm.scalar_loads * ragged * (not work.is_convolution)
    else:
        tiles, slowdown = TENSOR_TILES, 1
    loop = loops[work.is_convolution]
    return tiled(machine, engine, rate, loop, work, flows, work.tiles or tiles, splits, slowdown)


def tiled(
    machine: Machine,
    engine: Engine,
    rate: float,
    loop: MainLoop,
    work: Gemm,
    flows: Sequence[OperandTraffic],
    tiles: tuple[TileShape, ...],
    splits: tuple[int, ...] = (1,),
    slowdown: Num = 1,
) -> Bill:
    """The bill for every tile and split, on an engine that does `rate` MACs a cycle in each SM."""
    spec, itemsize = machine.spec, work.dtype.itemsize
    assert isinstance(spec, GPUSpec)
    on_tensor_cores = engine is machine.matrix
    plan = plans(spec.sm, tiles, itemsize, splits)
    if (chosen := machine.chosen_plans) is not None:
        columns = (field.name for field in fields(plan) if field.name != "tiles")
        plan = replace(plan, **{name: getattr(plan, name)[chosen] for name in columns})
    rows, columns = ceil_div(work.m, plan.m), ceil_div(work.n, plan.n)
    blocks = np.maximum(1, work.batch * rows * columns * plan.split)
    taps = work.taps if on_tensor_cores else 1
    depth = taps * pad(work.k / taps / plan.split, plan.k)

    resident, waves = residency(blocks, spec.sm.count, plan.resident)
    idle = 1 + spec.sm.low_occupancy * np.maximum(0, 1 - resident * plan.warps / _ENOUGH_WARPS)
    spent = (depth + loop.prologue) * idle * slowdown
    block_cycles = loop_cycles(
        spec, on_tensor_cores, work.dtype, rate, loop, plan.m, plan.n, depth, spent
    )
    bill = in_waves(
        machine, engine, blocks, block_cycles, 2 * work.batch * work.m * work.n * work.k, rate
    )

    # However little a step multiplies, it waits for its prefetch.
    bill.busy("fetch_latency", waves * (depth / plan.k) * loop.step_cycles)

    a = next((flow.nbytes / work.batch for flow in flows if flow.operand == work.a), 0)
    b = next((flow.nbytes for flow in flows if flow.operand == work.b), 0)
    b = smaller(b, work.k * work.n * itemsize)
    group_rows, group_columns = np.minimum(rows, GROUP_ROWS), np.minimum(columns, GROUP_COLUMNS)
    down, across = group_rows / np.maximum(1, rows), group_columns / np.maximum(1, columns)
    output = work.m * work.n * itemsize
    cache = machine.cache_bytes
    in_step = kept(cache, (group_rows * plan.m + group_columns * plan.n) * plan.k * itemsize)
    # Slices of rows that straddle lines put a group's blocks out of step. The penalty was fitted
    # to times, so it is charged as time on the bus and never as bytes.
    penalty = spec.sm.unaligned_misses * work.trans_b * (work.k * itemsize % spec.gm.line > 0)
    multicast = spec.sm.multicast_blocks if on_tensor_cores and not work.tiles else 1
    multicast_across = isqrt(multicast)
    multicast_down = multicast // multicast_across
    # These first, while the totals are still plain numbers.
    bill.move_once(flow for flow in flows if flow.operand not in (work.a, work.b))
    for flow in flows:
        if flow.operand == work.a:
            requested = larger(flow.nbytes, work.batch * work.m * work.k * itemsize)
            requested = requested * ceil_div(columns, multicast_across)
            groups, between = (
                ceil_div(columns, GROUP_COLUMNS),
                a * down + (b + output * down) * across,
            )
        elif flow.operand == work.b:
            requested = work.batch * b * ceil_div(rows, multicast_down)
            groups, between = ceil_div(rows, GROUP_ROWS), b + (a + output) * down
        else:
            continue
        # Each group fetches the operand again unless the cache has kept it from the last.
        requested = np.maximum(requested, flow.nbytes)
        again = flow.nbytes * np.maximum(0, groups - 1)
        repeats, evicted = requested - flow.nbytes, in_step * (1 - kept(cache, between))
        again = np.minimum(again, repeats)
        bill.move(flow, requested, again * evicted + (1 - in_step) * repeats)
        if anywhere(penalty):
            bill.occupy(flow.level, penalty * (repeats - again) * evicted)
    if len(splits) > 1:
        partial_sums = (plan.split > 1) * plan.split * (work.m * work.n * SUM_BYTES)
        bill.extra_pass("split_k", partial_sums, launches=1)
    bill.plan.update(
        tile=lambda chosen: str(plan.tiles[int(chosen(plan.tile))]),
        split_k=plan.split,
        blocks=blocks,
        blocks_per_sm=resident,
        waves=waves,
    )
    return bill


def loop_cycles(
    spec: GPUSpec,
    on_tensor_cores: bool,
    dtype: DType,
    rate: float,
    loop: MainLoop,
    m: Num,
    n: Num,
    depth: Num,
    spent: Num,
) -> Num:
    """An SM's cycles for an m by n tile of this depth, which its overheads make `spent`."""
    reloads = reload_factor(loop, m, n, 0.75 if on_tensor_cores else 1)
    cap = spec.sm.tensor_cap if on_tensor_cores and dtype.is_float else 1
    cycles = m * n * reloads / sustained(spec, rate / cap, loop.efficiency) * spent
    # The loop's own losses hide behind capped products.
    return np.maximum(cycles, m * n * depth / rate) if cap < 1 else cycles


def throttling(machine: Machine, engine: Engine, active: Num, seconds: Num) -> Num:
    """The factor by which the power limit slows `active` SMs that compute for this long."""
    spec = machine.spec
    if not (isinstance(spec, GPUSpec) and spec.power):
        return 1
    limit = spec.throttle
    watts = limit.tensor_watts if engine is machine.matrix else limit.fma_watts
    excess = larger(1, active * (watts * spec.clock / 1e9 / spec.power))
    onset = seconds / (seconds + (limit.onset or 1e-30))
    return 1 + (np.power(excess, limit.exponent) - 1) * onset


def sustained(spec: GPUSpec, rate: float, efficiency: float) -> float:
    """A loop's rate with this card's correction, which never lifts it above the rated peak."""
    return rate * min(1, efficiency * spec.sm.sustained_clock)


def in_waves(
    machine: Machine, engine: Engine, blocks: Num, block_cycles: Num, operations: Num, rate: float
) -> Bill:
    """A bill for blocks dealt to the SMs, at the clock that the power limit lets them keep."""
    spec = machine.spec
    assert isinstance(spec, GPUSpec)
    mean = np.maximum(1, blocks / spec.sm.count)
    # The last wave leaves SMs idle, but its blocks have the memory system to themselves.
    rounds = mean + spec.sm.tail * (np.ceil(mean) - mean)
    cycles = rounds * block_cycles
    active = np.minimum(blocks, spec.sm.count)
    cycles = cycles * throttling(machine, engine, active, machine.seconds(cycles))
    bill = Bill(machine, engine, active, rounds / mean)
    bill.compute(cycles, operations, 2 * rate)
    return bill
