"""GEMM on a GPU: thread blocks of output tiles, staged through shared memory, run in waves."""

from collections.abc import Hashable
from math import isqrt
from typing import NamedTuple

import numpy as np

from xpusim.memory.dtypes import float32
from xpusim.sim.costs import passes
from xpusim.sim.costs.accumulator import CostAccumulator, Label
from xpusim.sim.costs.formulas import (
    SUM_BYTES,
    VECTOR_BYTES,
    WIDEN_OPS,
    Num,
    anywhere,
    ceil_div,
    hit_rate,
    larger,
    pad,
    residency,
    smaller,
)
from xpusim.sim.costs.hardware import Engine
from xpusim.sim.costs.kinds.gpu import tiles
from xpusim.sim.costs.kinds.gpu.machine import GPU, GemmLoop, summed_as
from xpusim.sim.work import Gemm, Operands, Streaming, TileShape

SPLITS = (1, 2, 4, 8, 16, 32)
# Blocks are ordered so that this many rows and columns of tiles walk k together.
GROUP_ROWS, GROUP_COLUMNS = 8, 16
# With this many warps an SM always has one ready to issue.
_ENOUGH_WARPS = 16
_THIN = 4
_NARROWEST_TENSOR_TILE = 32


class GemmKernels(NamedTuple):
    """A library's kernels with one main loop: one for each tile, with each split of k."""

    loop: GemmLoop
    tiles: tuple[TileShape, ...]
    splits: tuple[int, ...] = (1,)
    slowdown: Num = 1


class _Grid(NamedTuple):
    """The tiles down and across one product's output, and all the launch's blocks, by plan."""

    plans: tiles.Plans
    rows: Num
    columns: Num
    blocks: Num


def algorithms(gpu: GPU, work: Gemm, operands: Operands) -> list[CostAccumulator]:
    found = []
    if rate := gpu.tensor_rate(work):
        found.append(tiled(gpu, _tensor_kernels(gpu, work, rate), work, operands))
    if may_use_cuda_cores(gpu, work, rate):
        found.append(tiled(gpu, _fma_kernels(gpu, work), work, operands))
    if _is_thin(work):
        found.append(_gemv(gpu, work, operands))
    return found


def branches(gpu: GPU, work: Gemm) -> Hashable:
    rate = gpu.tensor_rate(work)
    on_cuda_cores = may_use_cuda_cores(gpu, work, rate)
    return rate, on_cuda_cores, _is_thin(work), work.batch > 1, work.is_convolution


def _is_thin(work: Gemm) -> bool:
    """Whether it is a few matrix-vector products, which would leave any tile almost empty."""
    most = 1 if anywhere(work.batch > 1) else _THIN
    return not (anywhere((work.m > most) & (work.n > most)) or work.is_convolution)


def may_use_cuda_cores(gpu: GPU, work: Gemm, tensor_rate: float) -> bool:
    """A library always takes tensor cores at their full rate, unless tiles are mostly padding."""
    if not tensor_rate:
        return True
    narrow = anywhere(smaller(work.n, work.k) < _NARROWEST_TENSOR_TILE)
    return (narrow or tensor_rate < gpu.full_tensor_rate(work)) and not work.is_convolution


def _tensor_kernels(gpu: GPU, work: Gemm, rate: float) -> GemmKernels:
    convolves = work.is_convolution
    loop = GemmLoop(gpu.matrix, rate, gpu.spec.tensor_conv if convolves else gpu.spec.tensor_gemm)
    splits = (1,) if convolves or anywhere(work.batch > 1) else SPLITS
    return GemmKernels(loop, work.tiles or tiles.TENSOR_TILES, splits)


def _fma_kernels(gpu: GPU, work: Gemm) -> GemmKernels:
    spec, rate = gpu.spec, gpu.fma_rate(work.dtype)
    if work.is_convolution:
        loop = GemmLoop(gpu.vector, rate, spec.fma_conv)
        return GemmKernels(loop, work.tiles or tiles.CONV_TILES)
    # A thread loads four elements at once, or two of float64, unless the rows are ragged.
    elements = VECTOR_BYTES // max(4, work.dtype.itemsize)
    slowdown = 1 + spec.sm.scalar_loads * ((work.k % elements > 0) | (work.n % elements > 0))
    loop = GemmLoop(gpu.vector, rate, spec.fma_gemm)
    if anywhere(work.batch > 1):
        return GemmKernels(loop, tiles.BATCHED_TILES, slowdown=slowdown)
    return GemmKernels(loop, tiles.FMA_TILES, SPLITS, slowdown)


def _gemv(gpu: GPU, work: Gemm, operands: Operands) -> CostAccumulator:
    """Every block streams a part of the matrix, and a second launch adds up their sums."""
    vectors, matrix = np.minimum(work.m, work.n), np.maximum(work.m, work.n) * work.k
    ops = 2 * vectors
    if work.b_dtype:
        ops = ops + WIDEN_OPS * work.n * work.k / larger(1, matrix)
    one_pass = Streaming(work.batch * matrix, summed_as(work.dtype), ops)
    (accumulator,) = passes.streaming(gpu, one_pass, operands)
    accumulator.derate(gpu.spec.rows.efficiency)
    accumulator.extra_pass("split_k", work.batch * work.m * work.n * SUM_BYTES, launches=1)
    accumulator.plan["algorithm"] = "gemv"
    return accumulator


def tiled(gpu: GPU, kernels: GemmKernels, work: Gemm, operands: Operands) -> CostAccumulator:
    """A plan for each of the kernels: cut the output, run the main loops, fetch their operands."""
    grid = _cut_into_tiles(gpu, kernels, work)
    accumulator = _run_main_loops(gpu, kernels, work, grid)
    # The epilogue's operands first, while the totals are still plain numbers.
    accumulator.move_once(each for each in operands if each.operand not in (work.a, work.b))
    multicasts = kernels.loop.engine is gpu.matrix and not work.tiles
    cluster = gpu.spec.sm.multicast_blocks if multicasts else 1
    _fetch_a_and_b(accumulator, gpu, work, operands, grid, cluster)
    if len(kernels.splits) > 1:
        split = grid.plans.split
        partial_sums = (split > 1) * split * (work.m * work.n * SUM_BYTES)
        accumulator.extra_pass("split_k", partial_sums, launches=1)
    return accumulator


def _cut_into_tiles(gpu: GPU, kernels: GemmKernels, work: Gemm) -> _Grid:
    plans = tiles.plans(gpu.spec.sm, kernels.tiles, work.dtype.itemsize, kernels.splits)
    if gpu.chosen_plans is not None:
        plans = tiles.Plans(*(column[gpu.chosen_plans] for column in plans))
    rows, columns = ceil_div(work.m, plans.m), ceil_div(work.n, plans.n)
    return _Grid(plans, rows, columns, np.maximum(1, work.batch * rows * columns * plans.split))


def _run_main_loops(gpu: GPU, kernels: GemmKernels, work: Gemm, grid: _Grid) -> CostAccumulator:
    sm, loop, plans = gpu.spec.sm, kernels.loop, grid.plans
    # Tensor cores walk a convolution's k one filter tap at a time, and so pad each tap.
    taps = work.taps if loop.engine is gpu.matrix else 1
    depth = taps * pad(work.k / taps / plans.split, plans.k)
    resident, waves = residency(grid.blocks, sm.count, plans.resident)
    idle = 1 + sm.low_occupancy * np.maximum(0, 1 - resident * plans.warps / _ENOUGH_WARPS)
    spent = (depth + loop.coefficients.prologue) * idle * kernels.slowdown
    block_cycles = gpu.loop_cycles(loop, work.dtype, plans.m, plans.n, depth, spent)
    if work.b_dtype:
        block_cycles = block_cycles + plans.n * depth * WIDEN_OPS / gpu.fma_rate(float32)
    operations = 2 * work.batch * work.m * work.n * work.k
    accumulator = in_waves(gpu, loop.engine, grid.blocks, block_cycles, operations, loop.rate)
    # However little a step multiplies, it waits for its prefetch.
    accumulator.busy("fetch_latency", waves * (depth / plans.k) * loop.coefficients.step_cycles)
    accumulator.plan.update(
        tile=Label(lambda index: str(kernels.tiles[index]), (plans.tile,)),
        split_k=plans.split,
        blocks=grid.blocks,
        blocks_per_sm=resident,
        waves=waves,
    )
    return accumulator


def in_waves(
    gpu: GPU, engine: Engine, blocks: Num, block_cycles: Num, operations: Num, rate: float
) -> CostAccumulator:
    """Blocks distributed over the SMs."""
    sm = gpu.spec.sm
    mean = np.maximum(1, blocks / sm.count)
    # The last wave leaves SMs idle, but its blocks have the memory system to themselves.
    rounds = mean + sm.tail * (np.ceil(mean) - mean)
    cycles, active = rounds * block_cycles, np.minimum(blocks, sm.count)
    accumulator = CostAccumulator(gpu, engine, active, rounds / mean)
    accumulator.compute(cycles, operations, 2 * rate)
    return accumulator


def _fetch_a_and_b(
    accumulator: CostAccumulator,
    gpu: GPU,
    work: Gemm,
    operands: Operands,
    grid: _Grid,
    cluster: int,
) -> None:
    """L2 supplies A once for each column of tiles, and B once for each row.

    The blocks of a `cluster` share their fetches.
    """
    itemsize = work.dtype.bits / 8
    a = next((each.nbytes / work.batch for each in operands if each.operand == work.a), 0)
    b = next((each.nbytes for each in operands if each.operand == work.b), 0)
    b = smaller(b, work.k * work.n * work.stored_b.bits / 8)
    in_step, evicted = _group_reuse(gpu, grid, a, b, work.m * work.n * itemsize, itemsize)
    for traffic in operands:
        if is_a := traffic.operand == work.a:
            once = larger(traffic.nbytes, work.batch * work.m * work.k * itemsize)
            readers, sharing, group = grid.columns, isqrt(cluster), GROUP_COLUMNS
        elif traffic.operand == work.b:
            once = work.batch * b
            readers, sharing, group = grid.rows, cluster // isqrt(cluster), GROUP_ROWS
        else:
            continue
        fetches = readers if sharing == 1 else ceil_div(readers, sharing)
        requested = np.maximum(once * fetches, traffic.nbytes)
        if evicted is None:
            accumulator.move(traffic, requested)
            continue
        repeats, lost = requested - traffic.nbytes, evicted[not is_a]
        later_groups = np.maximum(0, ceil_div(readers, group) - 1)
        again = np.minimum(traffic.nbytes * later_groups, repeats)
        accumulator.move(traffic, requested, again * lost + (1 - in_step) * repeats)
        # Slices of rows that straddle lines put a group's blocks out of step. The penalty was
        # fitted to times, so it is charged as time on the bus and never as bytes.
        if work.trans_b and anywhere(straddles := work.k * itemsize % gpu.spec.gm.line > 0):
            misalignment = gpu.spec.sm.unaligned_misses * straddles
            accumulator.occupy(traffic.level, misalignment * (repeats - again) * lost)


def _group_reuse(
    gpu: GPU, grid: _Grid, a: Num, b: Num, output: Num, itemsize: float
) -> tuple[Num, tuple[Num, Num] | None]:
    """L2's hit rate within a group of tiles, and the shares of A and B that the next group misses.

    The arguments are one product's bytes. The shares are None if the cache holds everything.
    """
    cache, plans = gpu.cache_bytes, grid.plans
    rows, columns = np.minimum(grid.rows, GROUP_ROWS), np.minimum(grid.columns, GROUP_COLUMNS)
    one_step = (rows * plans.m + columns * plans.n) * plans.k * itemsize
    if hit_rate(cache, float(larger(one_step, a + b + output).max())) == 1:
        return 1, None
    in_step = hit_rate(cache, one_step)
    down, across = rows / np.maximum(1, grid.rows), columns / np.maximum(1, grid.columns)
    # The bytes that pass between two groups' uses of the same part of each.
    of_a, of_b = a * down + (b + output * down) * across, b + (a + output) * down
    return in_step, (in_step * (1 - hit_rate(cache, of_a)), in_step * (1 - hit_rate(cache, of_b)))
