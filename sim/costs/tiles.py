"""The tile shapes that a GPU's GEMM libraries offer, and how many of each an SM can hold."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from xpusim.configs.specs import Multiprocessors
from xpusim.memory.errors import NotFound
from xpusim.memory.space import round_up
from xpusim.numerics.arrays import Array
from xpusim.sim.work import TileShape

WARP = 32
# Registers a thread needs beside its accumulators: operand fragments, pointers, predicates.
_WORKING_REGISTERS = 64

# A block's tile and each warp's share of it. The library has each either way round.
_SHAPES = (
    (256, 128, 64, 64),
    (256, 64, 64, 64),
    (128, 128, 64, 32),
    (128, 64, 64, 32),
    (128, 32, 32, 32),
    (64, 64, 32, 32),
    (64, 32, 32, 16),
    (32, 32, 16, 16),
)


def library_tiles(depth: int, largest: int) -> tuple[TileShape, ...]:
    both_ways = [shape for m, n, wm, wn in _SHAPES for shape in ((m, n, wm, wn), (n, m, wn, wm))]
    by_block = {
        (m, n): TileShape(m, n, depth, wm, wn, depth) for m, n, wm, wn in reversed(both_ways)
    }
    return tuple(tile for tile in by_block.values() if tile.m * tile.n <= largest)


FMA_TILES = library_tiles(8, 128 * 128)
BATCHED_TILES = tuple(tile for tile in FMA_TILES if tile.m * tile.n >= 64 * 64)
CONV_TILES = tuple(tile for tile in FMA_TILES if tile.m == 128 or tile.m == tile.n == 32)
TENSOR_TILES = library_tiles(32, 256 * 128)


def warps(tile: TileShape) -> int:
    return (tile.m // tile.warp_m) * (tile.n // tile.warp_n) * (tile.k // tile.warp_k)


def resident_blocks(sm: Multiprocessors, tile: TileShape, itemsize: int) -> int:
    """How many blocks of this tile one SM holds at once; 0 if not even one fits."""
    threads = warps(tile) * WARP
    registers = tile.warp_m * tile.warp_n // WARP + _WORKING_REGISTERS
    return occupancy(sm, threads, registers, tile.stages * (tile.m + tile.n) * tile.k * itemsize)


def occupancy(sm: Multiprocessors, threads: int, registers: int, shared_bytes: int) -> int:
    """How many blocks one SM holds at once, with `registers` a thread; 0 if not even one."""
    if threads > sm.block_threads or shared_bytes > sm.block_shared_limit:
        return 0
    allocated = round_up(shared_bytes + sm.reserved_shared_memory, sm.shared_granule)
    return min(
        sm.max_blocks,
        sm.max_threads // threads,
        sm.registers // (threads * registers),
        sm.shared_memory // max(1, allocated),
    )


@dataclass(frozen=True)
class Plans:
    """Every tile that fits, with every split of k, as columns. `tile` indexes `tiles`."""

    tiles: tuple[TileShape, ...]
    tile: Array
    m: Array
    n: Array
    k: Array
    warps: Array
    resident: Array
    split: Array


@lru_cache(maxsize=256)
def plans(
    sm: Multiprocessors, tiles: tuple[TileShape, ...], itemsize: int, splits: tuple[int, ...]
) -> Plans:
    rows = [
        (index, tile.m, tile.n, tile.k, warps(tile), resident, split)
        for index, tile in enumerate(tiles)
        if (resident := resident_blocks(sm, tile, itemsize))
        for split in splits
    ]
    if not rows:
        raise NotFound(
            "No GEMM tile fits an SM; raise sm.shared_memory, sm.registers or sm.max_threads, or "
            "one block's sm.block_shared_memory or sm.block_threads."
        )
    return Plans(tiles, *np.array(rows, float).T.copy())
