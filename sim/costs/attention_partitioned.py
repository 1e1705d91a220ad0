"""Attention on a few large units (SDNN engines, CPU cores), which take tiles of queries in turn."""

import numpy as np

from xpusim.memory.dtypes import float32
from xpusim.sim.costs import attention
from xpusim.sim.costs.accumulator import CostAccumulator, Label
from xpusim.sim.costs.formulas import ceil_div, hit_rate, pad, reload_factor
from xpusim.sim.costs.gemm_partitioned import PartitionedMachine
from xpusim.sim.work import Attention, Gemm, Operands

# The plans: the most rows in a tile, and the parts that the keys are split into.
_ROWS, _SPLITS = np.array(
    [(rows, splits) for splits in (1, 2, 4, 8, 16, 32) for rows in (32, 64, 128, 256, 512)], float
).T
# Hidden keys are skipped this many at a time, and the scores of this many are held at once.
_KEY_STEP, _KEYS_HELD = 16, 512
# Counted for one score: its scale, the maximum, the difference, an exponential and the sum.
_SOFTMAX_OPS = 12


def algorithms(
    machine: PartitionedMachine, work: Attention, operands: Operands
) -> list[CostAccumulator]:
    """Both products run in the spec's GEMM loop, and the softmax on the vector lanes."""
    engine, peak, block, _ = machine.gemm_unit(Gemm(1, 1, 1, work.dtype))
    loop, group = machine.spec.gemm, work.heads / work.kv_heads
    rows = pad(np.minimum(_ROWS, work.queries * group), block[0])
    tiles = work.batch * work.kv_heads * ceil_div(work.queries * group, rows)
    steps = attention.key_steps(work, group, rows, _KEY_STEP)
    blocks = tiles * _SPLITS
    rounds = ceil_div(blocks, engine.units)
    keys = pad(np.maximum(1, steps.mean) * _KEY_STEP / _SPLITS, block[1])
    busiest_keys = np.maximum(rounds * keys, ceil_div(steps.most, _SPLITS) * _KEY_STEP)

    held, width = np.minimum(keys, _KEYS_HELD), pad(work.value_size, block[1])
    first = (pad(work.size, block[2]) + loop.prologue) * reload_factor(loop, rows, held)
    second = width * (1 + loop.prologue / held) * reload_factor(loop, rows, width)
    cycles = rows * busiest_keys * (first + second) / (peak * loop.efficiency)
    active = np.minimum(blocks, engine.units)
    accumulator = CostAccumulator(machine, engine, active, rounds * active / blocks)
    # A tile's rows share the widening of an fp8 cache.
    widening = (
        (work.fp8 != "none")
        * (work.size + work.value_size)
        / np.minimum(rows, work.queries * group)
    )
    lanes = machine.vector.lane_rate(float32) / (_SOFTMAX_OPS + work.ops + widening)
    if engine is machine.vector:
        softmax = rows * busiest_keys / lanes
        cycles = cycles + softmax
    else:  # the clusters work on one tile while the engines multiply another
        scores = work.batch * work.heads * work.queries * keys * _SPLITS
        softmax = scores / (lanes * machine.vector.units)
    accumulator.compute(cycles, attention.operations(work), 2 * peak)
    accumulator.busy("softmax", softmax)

    heads_in_flight = np.maximum(1, active * work.batch * work.kv_heads / blocks)
    evicted = 1 - hit_rate(machine.cache_bytes, heads_in_flight * attention.head_bytes(work))
    fetched = tiles * attention.keys_fetched(work, steps, _KEY_STEP)
    attention.move_operands(accumulator, work, operands, fetched, evicted)
    accumulator.extra_pass("split_keys", attention.partial_bytes(work, _SPLITS), launches=1)
    if work.paged:
        stored = attention.new_elements(work) * attention.cache_itemsize(work)
        accumulator.extra_pass("store_tokens", stored, launches=1)
    accumulator.plan.update(
        tile=Label("{}x{}".format, (rows, held)), split_keys=_SPLITS, blocks=blocks
    )
    return [accumulator]
