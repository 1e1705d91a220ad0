"""Which of a tile kernel's accesses its unit's cache, and the shared one, already hold."""

from collections import Counter, OrderedDict, defaultdict
from collections.abc import Iterator, Mapping
from itertools import zip_longest
from typing import NamedTuple, TypeAlias

import numpy as np

from xpusim.numerics.arrays import Array
from xpusim.sim.costs.hardware import Machine
from xpusim.sim.programs import AccessKind, OffChip, Programs
from xpusim.sim.work import Operands

_Access = tuple[int, int]  # a step, and the block that it touches
_Counts: TypeAlias = Mapping[int, float]


class _Wave(NamedTuple):
    """For each step, the accesses that leave the unit, and those that miss the shared cache.

    A block misses at its `first` use, or `again` once it has been evicted.
    """

    far: Counter[int]
    first: Counter[int]
    again: Counter[int]


def compulsory(machine: Machine, operands: Operands) -> Counter[str]:
    totals: Counter[str] = Counter()
    for traffic in operands:
        totals[traffic.level] += round(machine.cold_bytes(traffic))
    return totals


def step_bytes(
    machine: Machine, work: Programs, operands: Operands, counts: Array, resident: int
) -> list[tuple[float, float]]:
    """For each step on average: the bytes that leave the unit, and those that reach memory.

    A block that comes again hits if an LRU cache would have kept it, with each wave's programs in
    step. Blocks that only overlap share their sectors' first fetch.
    """
    line = machine.spec.gm.line
    moves = {c: s.action for c, s in enumerate(work.steps) if isinstance(s.action, OffChip)}
    sizes = {code: move.coalescing.distinct * line for code, move in moves.items()}
    far: _Counts
    first: _Counts
    again: _Counts = Counter[int]()
    waves: list[_Wave] = []
    if machine.access.dma_cycles is not None or (
        not work.sample and len(np.unique(work.blocks)) == len(work.blocks)
    ):
        far = first = Counter({code: int(counts[code]) for code in moves})
    else:
        waves = _replay(machine, work, moves, sizes, resident)
        far, first, again = (sum(each, Counter[int]()) for each in zip(*waves, strict=True))
    if work.sample and waves:
        far, first, again = _whole_grid(machine, work, operands, counts, sizes, waves)
    asked: dict[tuple[str, bool], float] = defaultdict(float)
    for code, move in moves.items():
        asked[move.operand, move.kind.writes] += first[code] * sizes[code]
    cold = {
        (traffic.operand, traffic.written): float(machine.cold_bytes(traffic))
        for traffic in operands
    }
    result = [(0.0, 0.0)] * len(work.steps)
    for code, move in moves.items():
        key, times = (move.operand, move.kind.writes), float(counts[code]) or 1
        # A GPU's L1 merges the loads of a program's warps, but writes each warp's sectors through.
        merged = not (
            machine.access.writes_through and move.kind in (AccessKind.STORE, AccessKind.ATOMIC)
        )
        requested = far[code] * (sizes[code] if merged else move.coalescing.sectors * line)
        missed = sizes[code] * (again[code] + first[code] * cold.get(key, 0) / (asked[key] or 1))
        result[code] = (
            requested / times,
            (min(missed, requested) if machine.cache else requested) / times,
        )
    return result


def _replay(
    machine: Machine,
    work: Programs,
    moves: dict[int, OffChip],
    sizes: dict[int, int],
    resident: int,
) -> list[_Wave]:
    loads = {code for code, move in moves.items() if move.kind is AccessKind.LOAD}
    near = near_bytes(machine, work, resident)
    shared, seen, waves = _LRU(machine.cache_bytes), set[int](), []
    for wave in _waves(work, set(moves), machine.vector.units * resident):
        far, first, again = counts = _Wave(Counter(), Counter(), Counter())
        waves.append(counts)
        leaving = [_past_own_cache(program, sizes, loads, near) for program in wave]
        for access in (each for turn in zip_longest(*leaving) for each in turn if each):
            code, block = access
            far[code] += 1
            if not shared.touch(block, sizes[code]):
                (again if block in seen else first)[code] += 1
                seen.add(block)
    return waves


def _whole_grid(
    machine: Machine,
    work: Programs,
    operands: Operands,
    counts: Array,
    sizes: dict[int, int],
    waves: list[_Wave],
) -> tuple[_Counts, _Counts, _Counts]:
    """The window's counts, carried on over the rest of the grid at the rates of its last wave.

    At that rate an operand may run out of new bytes. The rest are then read once more, and hit if
    all that passes through the cache in one round of that operand fits.
    """
    assert work.sample is not None
    in_window = work.executions(work.window)
    in_last = work.executions(work.window[-(len(work.window) // len(waves)) :])
    far, first, again = totals = [dict[int, float]() for _ in _Wave._fields]
    seen_first: Counter[int] = sum((wave.first for wave in waves), Counter())
    for part, total in enumerate(totals):
        for code in sizes:
            # A step that the wave lacks is taken to touch new blocks.
            rate = waves[-1][part][code] / in_last[code] if in_last[code] else total is not again
            rest = rate * (counts[code] - in_window[code])
            total[code] = sum(wave[part][code] for wave in waves) + rest
    passing = sum((first[code] + again[code]) * size for code, size in sizes.items())
    for traffic in operands:
        codes = [
            code
            for code in sizes
            if isinstance(move := work.steps[code].action, OffChip)
            and (move.operand, move.kind.writes) == (traffic.operand, traffic.written)
        ]
        distinct = work.sample.window_bytes.get((traffic.operand, traffic.written), 0)
        asked, early = (sum(each[c] * sizes[c] for c in codes) for each in (first, seen_first))
        rounds = distinct * asked / early / traffic.nbytes if early and traffic.nbytes else 0
        if rounds > 1 and passing / rounds > machine.cache_bytes:
            for code in codes:
                again[code] += first[code] * (1 - 1 / rounds)
    return far, first, again


def contention(work: Programs) -> dict[int, float]:
    """For each atomic step, the share of its executions that fall on its most wanted block."""
    kinds = {c: s.action.kind for c, s in enumerate(work.steps) if isinstance(s.action, OffChip)}
    atomics = [code for code, kind in kinds.items() if kind is AccessKind.ATOMIC]
    if not atomics:
        return {}
    moves = [np.array([code for code in trace if code in kinds], int) for trace in work.traces]
    codes = np.concatenate([moves[trace] for trace in work.window.tolist()])
    turns = {code: np.unique(work.blocks[codes == code], return_counts=True)[1] for code in atomics}
    return {
        code: float(counts.max() / counts.sum()) for code, counts in turns.items() if len(counts)
    }


def near_bytes(machine: Machine, work: Programs, resident: int) -> int:
    """One program's share of its unit's own cache."""
    spare = machine.unit_memory - resident * work.on_chip_bytes
    return (max(0, spare) + machine.access.least_cache_bytes) // resident


def _waves(work: Programs, moving: set[int], width: int) -> Iterator[list[list[_Access]]]:
    codes = [[code for code in trace if code in moving] for trace in work.traces]
    blocks, traces = iter(work.blocks.tolist()), work.window.tolist()
    for start in range(0, len(traces), width):
        yield [
            list(zip(codes[trace], blocks, strict=False)) for trace in traces[start : start + width]
        ]


def _past_own_cache(
    accesses: list[_Access], sizes: dict[int, int], loads: set[int], capacity: int
) -> list[_Access]:
    cache = _LRU(capacity)
    return [
        (code, block)
        for code, block in accesses
        if code not in loads or not cache.touch(block, sizes[code])
    ]


class _LRU:
    """A cache of whole blocks, which evicts the least recently used."""

    def __init__(self, capacity: int) -> None:
        self._free = capacity
        self._blocks: OrderedDict[int, int] = OrderedDict()

    def touch(self, block: int, nbytes: int) -> bool:
        """Whether it was there."""
        if block in self._blocks:
            self._blocks.move_to_end(block)
            return True
        self._blocks[block] = nbytes
        self._free -= nbytes
        while self._free < 0:
            self._free += self._blocks.popitem(last=False)[1]
        return False
