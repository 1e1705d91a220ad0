"""Attention on a GPU: blocks of queries that walk the keys, with the scores kept on chip."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from xpusim.configs.attention import (
    AUTOMATIC,
    KernelCosts,
    KernelDesign,
    KernelName,
    kernel_costs,
    kernel_design,
    kernel_name,
)
from xpusim.sim.costs import attention
from xpusim.sim.costs.accumulator import CostAccumulator, Label
from xpusim.sim.costs.attention import Steps
from xpusim.sim.costs.formulas import MATRIX_STEP, Num, anywhere, ceil_div, hit_rate, pad
from xpusim.sim.costs.hardware import Engine
from xpusim.sim.costs.kinds.gpu.machine import GPU
from xpusim.sim.work import Attention, Operands

# Up to this many queries against a longer cache take a library's kernel for decoding.
_MOST_DECODED = 16
# The channels of the head that a design's key tile is given for.
_USUAL_HEAD = 128
# CUDA cores have no fixed shape to pad a few queries to.
_FMA_QUERY_TILES = (1, 4, 16, 64)
# FlashAttention gives each SM this much more than its share of the steps, to make fewer splits.
_SPLIT_MARGIN = 1.1


class _Grid(NamedTuple):
    """`tiles` of `rows` queries by `keys` keys, each of whose `steps` are shared by `splits`."""

    rows: Num
    keys: Num
    tiles: Num
    steps: Steps
    splits: Num

    @property
    def blocks(self) -> Num:
        return self.tiles * self.splits


def algorithms(gpu: GPU, work: Attention, operands: Operands) -> list[CostAccumulator]:
    return [fused(gpu, work, operands, kernel_costs(kernel_for(gpu, work)))]


def branches(gpu: GPU, work: Attention) -> Hashable:
    return kernel_for(gpu, work)


def kernel_for(gpu: GPU, work: Attention) -> KernelName:
    library = gpu.spec.attention_library if work.library == AUTOMATIC else work.library
    decodes = anywhere((work.queries < work.keys) & (work.queries <= _MOST_DECODED))
    return kernel_name(library, gpu.spec.compute_capability, "decode" if decodes else "prefill")


def fused(gpu: GPU, work: Attention, operands: Operands, costs: KernelCosts) -> CostAccumulator:
    """The library's one plan. A fit passes its own `costs`, with trials along the plans' axis."""
    name, sm = kernel_for(gpu, work), gpu.spec.sm
    design = kernel_design(name)
    engine, rate, in_fp8 = _multiplier(gpu, work, design)
    grid = _cut(gpu, work, design, engine)
    step, softmax = _step_cycles(gpu, work, grid, costs, design)
    channels = work.size + work.value_size
    outputs = work.batch * work.heads * work.queries * work.value_size / grid.tiles
    ends = costs.block_cycles + channels * costs.channel_cycles + outputs * costs.output_cycles

    per_sm = np.maximum(1, grid.blocks / sm.count)
    rounds = np.ceil(per_sm)
    mean = grid.steps.mean / grid.splits
    excess = ceil_div(grid.steps.most, grid.splits) - mean
    # Under a causal mask blocks differ in length, and a long one may be among the last to start.
    steps = np.maximum(rounds * mean + costs.straggle * excess * (per_sm > 1), mean + excess)
    cycles, active = steps * step + rounds * ends, np.minimum(grid.blocks, sm.count)

    accumulator = CostAccumulator(gpu, engine, active, rounds / per_sm)
    accumulator.compute(cycles, attention.operations(work), 2 * rate)
    accumulator.beside("softmax", steps * softmax)
    fetched = attention.keys_fetched(work, grid.steps, grid.keys)
    _move(accumulator, gpu, work, operands, grid, fetched, costs)
    partial = attention.partial_bytes(work, grid.splits)
    accumulator.extra_pass("split_keys", partial, launches=costs.combine_launches)
    if work.paged:
        _keep_pages(accumulator, work, design, costs)
    accumulator.plan.update(
        algorithm=f"{name.library} {name.phase}{' in fp8' * in_fp8}",
        tile=Label("{}x{}".format, (grid.rows, grid.keys)),
        split_keys=grid.splits,
        blocks=grid.blocks,
        waves=rounds,
    )
    return accumulator


def _multiplier(gpu: GPU, work: Attention, design: KernelDesign) -> tuple[Engine, float, bool]:
    """The engine, its rate, and whether that is the one for fp8."""
    rates = gpu.matrix.macs_per_cycle
    if work.fp8 != "none" and design.fp8_products and "fp8" in rates:
        return gpu.matrix, rates["fp8"], True
    if gpu.matrix.supports(work.dtype):
        return gpu.matrix, rates[work.dtype.name], False
    return gpu.vector, gpu.fma_rate(work.dtype), False


def _cut(gpu: GPU, work: Attention, design: KernelDesign, engine: Engine) -> _Grid:
    packed = work.heads / work.kv_heads if design.packs_groups else 1
    *narrower, widest = design.query_tiles if engine is gpu.matrix else _FMA_QUERY_TILES
    rows: Num = widest
    for tile in reversed(narrower):
        rows = np.where(work.queries * packed <= tile, tile, rows)
    keys = pad(design.key_tile * np.minimum(1, _USUAL_HEAD / work.size), MATRIX_STEP)
    tiles = work.batch * work.heads / packed * ceil_div(work.queries * packed, rows)
    steps = attention.key_steps(work, packed, rows, keys, design.skips_window)
    slots, most = gpu.spec.sm.count * design.blocks_per_sm, np.maximum(1, steps.most)
    if design.splitting == "by_steps":
        each = np.ceil(_SPLIT_MARGIN * tiles * most / slots)
    else:
        each = np.ceil(most / np.maximum(1, slots // tiles))
    # Only a cache is split: a prompt alone has as many queries as keys.
    splits = np.minimum(
        np.ceil(most / each), np.where(work.queries < work.keys, design.most_splits, 1)
    )
    return _Grid(rows, keys, tiles, steps, splits)


def _step_cycles(
    gpu: GPU, work: Attention, grid: _Grid, costs: KernelCosts, design: KernelDesign
) -> tuple[Num, Num]:
    """An SM's cycles for one tile of scores, and those of its softmax alone."""
    engine, rate, in_fp8 = _multiplier(gpu, work, design)
    scores, lanes = grid.rows * grid.keys, gpu.vector.macs_per_cycle["float32"]
    channels = pad(work.size, MATRIX_STEP) + pad(work.value_size, MATRIX_STEP)
    efficiency = costs.efficiency * (costs.fp8_efficiency if in_fp8 else 1)
    cap = gpu.spec.sm.tensor_cap if engine is gpu.matrix else 1
    # The loop's own losses hide behind capped products.
    products = scores * channels / (rate * np.minimum(1, efficiency / cap))
    softmax = scores * (costs.softmax_ops + work.ops) / lanes
    exposed = np.minimum(1, costs.exposed) if engine is gpu.matrix else 1
    step = np.maximum(products, softmax) + exposed * np.minimum(products, softmax)
    if work.fp8 != "none" and not in_fp8:
        step = step + grid.keys * channels * costs.widen_ops / lanes
    load = np.minimum(grid.keys, work.keys) * channels * attention.cache_itemsize(work)
    return np.maximum(step, load / costs.load_bytes_per_cycle), softmax


def _move(
    accumulator: CostAccumulator,
    gpu: GPU,
    work: Attention,
    operands: Operands,
    grid: _Grid,
    fetched: Num,
    costs: KernelCosts,
) -> None:
    """A wave's blocks walk their head together, so only a later wave can find its keys gone."""
    per_head = grid.tiles / (work.batch * work.kv_heads)
    later_waves = ceil_div(per_head, gpu.spec.sm.count) - 1
    lost = 1 - hit_rate(gpu.cache_bytes, attention.head_bytes(work))
    evicted = lost * later_waves / np.maximum(1, per_head - 1) if gpu.cache else 1
    attention.move_operands(accumulator, work, operands, grid.tiles * fetched, evicted)
    usual = gpu.spec.gm.efficiency
    accumulator.derate(1 + np.minimum(1, costs.read_recovery) * (1 - usual) / usual)
    accumulator.overlap(np.minimum(1, costs.stall))


def _keep_pages(
    accumulator: CostAccumulator, work: Attention, design: KernelDesign, costs: KernelCosts
) -> None:
    """What a server's layer does before it attends: cast and store new tokens, and plan."""
    new = attention.new_elements(work)
    stored, efficiency = new * attention.cache_itemsize(work), np.minimum(1, costs.store_efficiency)
    accumulator.extra_pass("store_tokens", stored, costs.paging_launches, efficiency)
    accumulator.serial("plan_blocks", work.batch * costs.sequence_cycles)
    if work.fp8 == "cache" or (work.fp8 == "all" and design.always_casts):
        queries = work.batch * work.heads * work.queries * work.size * design.fp8_products
        # A pass reads as much as it writes, so it is given the mean of the two widths.
        cast = (new + queries) * (work.dtype.itemsize + 1) / 2
        efficiency = np.minimum(1, costs.cast_efficiency)
        accumulator.extra_pass("cast_tokens", cast, costs.cast_launches, efficiency)
