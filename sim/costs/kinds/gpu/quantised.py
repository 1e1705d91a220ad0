"""Quantised products on a GPU's tensor cores: narrow operands, or weights widened on chip."""

from collections.abc import Hashable
from functools import cache
from math import isqrt
from typing import NamedTuple

import numpy as np

from xpusim.configs.quantised import (
    ProductCosts,
    ProductDesign,
    ProductName,
    Scheme,
    product_costs,
    product_design,
    product_name,
)
from xpusim.memory.dtypes import DType, float32
from xpusim.numerics.arrays import Array
from xpusim.sim.costs import passes
from xpusim.sim.costs.accumulator import CostAccumulator, Label
from xpusim.sim.costs.formulas import (
    SUM_BYTES,
    Num,
    anywhere,
    ceil_div,
    clamp,
    hit_rate,
    pad,
    residency,
)
from xpusim.sim.costs.kinds.gpu import gemm_tiled
from xpusim.sim.costs.kinds.gpu.machine import GPU
from xpusim.sim.work import Gemm, Operands, Streaming

# The libraries' kernels are for Ampere and later. Earlier cards keep their spec's own main loop.
_FIRST_CAPABILITY = 8
# A step of k takes this many bytes of each row of A, and a block buffers this many steps.
_STEP_BYTES, _STAGES = 128, 3
# These generations' tensor cores apply scales that change along k themselves.
_SCALE_THEMSELVES = ("tcgen05", "scaled_mma")
_GROUP_ROWS = 16
_LARGEST_TILE_LOADS = 64 / 128 + 64 / 256


class _Grid(NamedTuple):
    """By plan: an `m` by `n` tile, the tiles down and across, and each block's `depth` of k."""

    m: Num
    n: Num
    split: Num
    rows: Num
    columns: Num
    depth: Num
    blocks: Num
    resident: Num
    waves: Num


def algorithms(gpu: GPU, work: Gemm, operands: Operands) -> list[CostAccumulator]:
    """Those for any product, narrow or not."""
    if name := kernel_for(gpu, work):
        return products(gpu, work, operands, product_costs(name))
    return gemm_tiled.algorithms(gpu, work, operands)


def branches(gpu: GPU, work: Gemm) -> Hashable:
    if name := kernel_for(gpu, work):
        return name, _streams(work, product_design(name))
    return gemm_tiled.branches(gpu, work)


def kernel_for(gpu: GPU, work: Gemm) -> ProductName | None:
    """None unless the product is narrow, and can use the tensor cores at their full rate."""
    spec = gpu.spec
    if not (work.b_dtype or (work.scaled and work.dtype.itemsize == 1)):
        return None
    if spec.compute_capability < _FIRST_CAPABILITY or work.is_convolution:
        return None
    rate = gpu.tensor_rate(work)
    if not rate or gemm_tiled.may_use_cuda_cores(gpu, work, rate):
        return None
    scheme = "weights" if work.dtype.itemsize > 1 else scheme_of(work.dtype, work.block_scaled)
    return product_name(spec.quantised_library, spec.compute_capability, scheme)


def scheme_of(levels: DType, in_blocks: bool) -> Scheme:
    if levels.is_float and levels.bits < 8:
        return "fp4"
    return "blocks" if in_blocks else "fp8" if levels.is_float else "int8"


def _streams(work: Gemm, design: ProductDesign) -> bool:
    return anywhere(work.m <= design.vector_rows)


def products(
    gpu: GPU, work: Gemm, operands: Operands, costs: ProductCosts
) -> list[CostAccumulator]:
    """The library's plans, tiled ones first. A fit passes its own `costs`."""
    name = kernel_for(gpu, work)
    assert name
    design, start = product_design(name), gpu.spec.launch.start
    found = [_tiled(gpu, work, operands, name, costs)]
    if _streams(work, design):
        found.append(_streamed(gpu, work, operands, costs))
    usual = gpu.spec.gm.efficiency
    for accumulator, algorithm in zip(found, ("", " gemv"), strict=False):
        accumulator.derate(1 + np.minimum(1, costs.read_recovery) * (1 - usual) / usual)
        accumulator.overlap(np.minimum(1, costs.stall))
        accumulator.delay(start * (costs.launches - 1 + name.profiled * costs.profiler_launches))
        if design.packs_scales and work.scale_block:
            scales = work.batch * (work.m + work.n) * ceil_div(work.k, work.scale_block)
            accumulator.serial("pack_scales", scales * costs.packing_cycles / gpu.spec.sm.count)
            accumulator.delay(start * costs.packing_launches)
        accumulator.plan["algorithm"] = f"{name.library} {name.scheme}{algorithm}"
    return found


def _streamed(gpu: GPU, work: Gemm, operands: Operands, costs: ProductCosts) -> CostAccumulator:
    weights = work.batch * work.n * work.k
    ops = work.m * costs.vector_ops + bool(work.b_dtype) * costs.widen_ops
    (accumulator,) = passes.streaming(gpu, Streaming(weights, float32), operands)
    # The lanes may pack several narrow terms, so only the tensor cores' peak is a true limit.
    cycles = accumulator.busiest_elements * ops / gpu.fma_rate(float32)
    accumulator.compute(cycles, 2 * work.m * weights, 2 * gpu.full_tensor_rate(work))
    return accumulator


@cache
def _plans(design: ProductDesign) -> Array:
    return np.array([(*tile, split) for tile in design.tiles for split in design.splits], float).T


def _cut(gpu: GPU, work: Gemm, design: ProductDesign) -> _Grid:
    sm, plans = gpu.spec.sm, _plans(design)
    if design.tile_rows:
        plans = plans[:, np.searchsorted(design.tile_rows, work.m)]
    elif gpu.chosen_plans is not None:
        plans = plans[:, gpu.chosen_plans]
    m, n, split = plans
    rows, columns = ceil_div(work.m, m), ceil_div(work.n, n)
    blocks = np.maximum(1, work.batch * rows * columns * split)
    buffers = _STAGES * _STEP_BYTES * (m + n * work.stored_b.bits / work.dtype.bits)
    # Half of the registers hold sums.
    room = np.minimum(sm.shared_memory // buffers, sm.registers // (2 * m * n))
    depth = pad(work.k / split, _step(work))
    return _Grid(
        m, n, split, rows, columns, depth, blocks, *residency(blocks, sm.count, np.maximum(1, room))
    )


def _cluster(gpu: GPU, grid: _Grid) -> tuple[Num, Num]:
    """The blocks that share each fetch of A, and of B."""
    blocks = gpu.spec.sm.multicast_blocks
    return clamp(grid.columns, 1, isqrt(blocks)), clamp(grid.rows, 1, blocks // isqrt(blocks))


def _step(work: Gemm) -> int:
    return _STEP_BYTES * 8 // work.dtype.bits


def _tiled(
    gpu: GPU, work: Gemm, operands: Operands, name: ProductName, costs: ProductCosts
) -> CostAccumulator:
    design = product_design(name)
    grid = _cut(gpu, work, design)
    accumulator = _run_main_loops(gpu, work, grid, name, costs)
    _fetch(accumulator, gpu, work, operands, grid, design, costs)
    if len(design.splits) > 1:
        partial_sums = (grid.split > 1) * grid.split * (work.batch * work.m * work.n * SUM_BYTES)
        accumulator.extra_pass("split_k", partial_sums, costs.combine_launches)
    accumulator.plan.update(
        tile=Label("{}x{}".format, (grid.m, grid.n)),
        split_k=grid.split,
        blocks=grid.blocks,
        blocks_per_sm=grid.resident,
        waves=grid.waves,
    )
    return accumulator


def _run_main_loops(
    gpu: GPU, work: Gemm, grid: _Grid, name: ProductName, costs: ProductCosts
) -> CostAccumulator:
    """Each SM multiplies and fetches at once, and does neither at the ends of its blocks."""
    sm, loop, filled = gpu.spec.sm, gpu.spec.tensor_gemm, np.minimum(grid.m, work.m)
    per_sm = np.maximum(1, grid.blocks / sm.count)
    rounds, active = np.ceil(per_sm), np.minimum(grid.blocks, sm.count)
    results = filled * grid.n * costs.output_cycles
    ends = rounds * results + grid.waves * loop.prologue * costs.prologue_cycles
    lanes = _lane_cycles(gpu, work, grid, name, costs)
    cycles = rounds * grid.depth * (_term_cycles(gpu, work, grid, costs) + lanes) + ends
    accumulator = CostAccumulator(gpu, gpu.matrix, active, rounds / per_sm)
    operations = 2 * work.batch * work.m * work.n * work.k
    accumulator.compute(cycles, operations, 2 * gpu.full_tensor_rate(work))
    if name.profiled:
        accumulator.draw(costs.profiled_draw)
    else:
        accumulator.use_lanes(grid.blocks * grid.depth * lanes)
        # Only narrow floats were measured in runs that are long enough to show their draw.
        if name.scheme != "weights" and work.dtype.is_float:
            seconds = gpu.seconds(cycles)
            accumulator.draw(1 + costs.long_draw * seconds / (seconds + costs.draw_onset))

    share_a, share_b = _cluster(gpu, grid)
    fetched = (filled * work.dtype.bits / share_a + grid.n * work.stored_b.bits / share_b) / 8
    latency = loop.step_cycles * costs.step_latency / _step(work)
    waiting = np.maximum(rounds * fetched / costs.load_bytes_per_cycle, grid.waves * latency)
    accumulator.busy("fetch_latency", grid.depth * waiting + ends)
    return accumulator


def _term_cycles(gpu: GPU, work: Gemm, grid: _Grid, costs: ProductCosts) -> Num:
    """The tensor cores' cycles to add one term to each of a tile's sums."""
    sm, area = gpu.spec.sm, grid.m * grid.n
    reloads = 1 + costs.small_tile * np.maximum(0, 64 / grid.m + 64 / grid.n - _LARGEST_TILE_LOADS)
    # A GeForce card caps products with float32 sums, except in fp4.
    cap = sm.tensor_cap if work.dtype.is_float and work.dtype.bits > 4 else 1
    share = np.minimum(1, costs.efficiency * sm.sustained_clock)
    # The loop's own losses hide behind capped products.
    return area / gpu.full_tensor_rate(work) * np.maximum(1, reloads * cap / share)


def _lane_cycles(gpu: GPU, work: Gemm, grid: _Grid, name: ProductName, costs: ProductCosts) -> Num:
    """What the lanes add to each term, by widening weights and applying scales."""
    operations = grid.n * costs.widen_ops if work.b_dtype else 0
    # Widened weights take their scales as they are widened.
    if work.scale_block and name.scheme != "weights" and name.generation not in _SCALE_THEMSELVES:
        operations = operations + grid.m * grid.n * costs.rescale_ops / work.scale_block
    return operations / gpu.fma_rate(float32)


def _fetch(
    accumulator: CostAccumulator,
    gpu: GPU,
    work: Gemm,
    operands: Operands,
    grid: _Grid,
    design: ProductDesign,
    costs: ProductCosts,
) -> None:
    """A wave's blocks walk k together, so memory supplies each wave once with what L2 has lost."""
    sm, rows, columns = gpu.spec.sm, np.maximum(1, grid.rows), np.maximum(1, grid.columns)
    a, b = work.m * work.k * work.dtype.bits / 8, work.n * work.k * work.stored_b.bits / 8
    wave = np.maximum(1, sm.count * grid.resident / grid.split)
    # Blocks fill a band of this many rows of tiles, a column at a time.
    band: Num = np.minimum(rows, _GROUP_ROWS) if design.order == "groups" else rows
    if design.order == "shorter_side":
        band = np.where(rows < columns, rows, clamp(wave / columns, 1, rows))
    down = np.minimum(band, wave)
    across = clamp(wave / down, 1, columns)
    # The bytes that pass between two waves' uses of the same part of each.
    of_a = a * band / rows + b * across / columns
    of_b = np.where(band < rows, a * band / rows + b, a * down / rows + b * across / columns)
    steps = grid.waves * grid.depth / _step(work)
    drifted = np.minimum(1, costs.drift) * steps / (steps + costs.drift_steps)
    out_of_step = drifted * (1 - hit_rate(gpu.cache_bytes, of_a))
    share_a, share_b = _cluster(gpu, grid)
    sides = {
        work.a: (columns, share_a, across, of_a),
        work.b: (rows, share_b, down, of_b),
    }
    accumulator.move_once(each for each in operands if each.operand not in sides)
    for traffic in (each for each in operands if each.operand in sides):
        readers, cluster, together, distance = sides[traffic.operand]
        repeats = traffic.nbytes * (ceil_div(readers, cluster) - 1)
        lost = 1 - hit_rate(gpu.cache_bytes, distance)
        again = np.minimum(repeats, traffic.nbytes * (readers / together - 1)) * lost
        accumulator.move(traffic, traffic.nbytes + repeats, again)
        # This penalty was fitted to times, so it is charged as time on the bus and never as bytes.
        accumulator.occupy(traffic.level, (repeats - again) * out_of_step)
