"""GEMM on a GPU: thread blocks of output tiles, staged through shared memory, run in waves."""

from collections.abc import Sequence

from xpusim.configs.specs import GPUSpec, Multiprocessors
from xpusim.memory.errors import NotFound
from xpusim.sim.costs.bill import Bill, Cost, ceil_div
from xpusim.sim.machine import Engine, Machine
from xpusim.sim.work import Flow, Gemm, Tile

_WARP = 32
_SCHEDULERS_PER_SM = 4
# Registers a thread needs beside its accumulators: operand fragments, pointers, predicates.
_WORKING_REGISTERS = 64
_GENERAL_TILES = (
    Tile(128, 128, 8, 32, 64, 8),
    Tile(128, 64, 8, 64, 32, 8),
    Tile(64, 64, 8, 32, 32, 8),
    Tile(128, 32, 8, 32, 32, 8),
    Tile(32, 32, 8, 16, 16, 8),
)
_TENSOR_TILES = (
    Tile(256, 128, 32, 64, 64, 32, 3),
    Tile(128, 128, 32, 64, 64, 32, 3),
    Tile(128, 64, 32, 64, 32, 32, 3),
    Tile(64, 64, 32, 32, 32, 32, 3),
)


def resident_blocks(sm: Multiprocessors, tile: Tile, itemsize: int) -> int:
    """How many blocks of this tile one SM holds at once; 0 if not even one fits."""
    threads = _warps(tile) * _WARP
    registers = threads * (tile.warp_m * tile.warp_n // _WARP + _WORKING_REGISTERS)
    shared = tile.stages * (tile.m + tile.n) * tile.k * itemsize
    return min(
        sm.max_blocks,
        sm.max_threads // threads,
        sm.registers // registers,
        sm.shared_memory // shared,
    )


def gemm(machine: Machine, engine: Engine, work: Gemm, flows: Sequence[Flow]) -> Cost:
    """The cost with the fastest tile that fits."""
    spec = machine.spec
    assert isinstance(spec, GPUSpec)
    tiles = work.tiles or (_GENERAL_TILES if engine is machine.vector else _TENSOR_TILES)
    costs = [
        _with_tile(machine, spec.sm, engine, work, flows, tile)
        for tile in tiles
        if resident_blocks(spec.sm, tile, work.dtype.itemsize)
    ]
    if not costs:
        raise NotFound(
            f"No GEMM tile fits an SM of {spec.name}; raise sm.shared_memory, sm.registers or "
            "sm.max_threads."
        )
    return min(costs, key=lambda cost: cost.seconds)


def _warps(tile: Tile) -> int:
    return (tile.m // tile.warp_m) * (tile.n // tile.warp_n) * (tile.k // tile.warp_k)


def _with_tile(
    machine: Machine,
    sm: Multiprocessors,
    engine: Engine,
    work: Gemm,
    flows: Sequence[Flow],
    tile: Tile,
) -> Cost:
    itemsize, warps = work.dtype.itemsize, _warps(tile)
    rows, columns = ceil_div(work.m, tile.m), ceil_div(work.n, tile.n)
    blocks = max(1, rows * columns)
    per_sm = ceil_div(blocks, sm.count)
    resident = min(per_sm, resident_blocks(sm, tile, itemsize))
    waves = ceil_div(per_sm, resident)
    steps = work.taps * ceil_div(work.k // work.taps, tile.k)

    bill = Bill(machine, engine, blocks)
    if engine is machine.vector:
        rate = engine.macs_per_cycle["float32"] if itemsize == 2 else engine.lane_rate(work.dtype)
    else:
        rate = engine.macs_per_cycle[work.dtype.name]
    # Each scheduler drives a quarter of the SM, and idles without a warp of its own.
    rate *= min(1, resident * warps / _SCHEDULERS_PER_SM)
    bill.compute(per_sm * steps * tile.m * tile.n * tile.k / rate, 2 * work.m * work.n * work.k)
    staged = (tile.m + tile.n) * tile.k + warps * (tile.warp_m + tile.warp_n) * tile.warp_k
    bill.busy("shared_memory", per_sm * steps * staged * itemsize / sm.shared_bytes_per_cycle)
    # A block cannot take a step sooner than its prefetch returns.
    fetch = machine.levels[machine.cache or machine.main].latency * machine.spec.clock
    bill.busy("fetch_latency", waves * steps * fetch / max(1, tile.stages - 1))

    for flow in flows:
        if flow.operand == work.a:
            requested = max(flow.nbytes, work.m * work.k * itemsize) * columns
            # Rereads, by other taps and other columns, hit if the wave's rows stay in the cache.
            wave_rows = min(rows, ceil_div(resident * sm.count, max(1, columns)))
            kept = min(1, machine.cache_bytes * rows / max(1, flow.nbytes * wave_rows))
            bill.move(flow, requested, round(requested - kept * (requested - flow.nbytes)))
        elif flow.operand == work.b:
            # Blocks of a wave share b; it outlives the wave only if the cache holds it.
            passes = 1 if flow.nbytes <= machine.cache_bytes else min(rows, waves)
            bill.move(flow, requested=flow.nbytes * rows, missed=flow.nbytes * passes)
        else:
            bill.move(flow)
    return bill.total(
        per_sm * min(blocks, sm.count) / blocks,
        tile=str(tile),
        blocks=blocks,
        blocks_per_sm=resident,
        waves=waves,
    )
