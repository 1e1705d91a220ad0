"""Which of a tile kernel's accesses its unit's cache, and the shared one, already hold."""

from collections import Counter, OrderedDict
from collections.abc import Iterator, Sequence
from itertools import zip_longest

import numpy as np

from xpusim.configs import GPUSpec, XPUSpec
from xpusim.numerics.arrays import Array
from xpusim.sim.machine import Machine
from xpusim.sim.programs import OffChip, Programs, Way
from xpusim.sim.work import OperandTraffic

# What is left as L1 when shared memory takes all that it may.
_LEAST_L1_BYTES = 24 * 2**10

_Access = tuple[int, int]  # a step, and the block that it touches


def compulsory(machine: Machine, flows: Sequence[OperandTraffic]) -> Counter[str]:
    totals: Counter[str] = Counter()
    for flow in flows:
        totals[flow.level] += round(machine.cold_bytes(flow))
    return totals


def traffic(
    machine: Machine, work: Programs, flows: Sequence[OperandTraffic], counts: Array, resident: int
) -> list[tuple[float, float]]:
    """For each step on average: the bytes that leave the unit, and those that reach memory.

    A block that comes again hits if an LRU cache would have kept it, with each wave's programs in
    step. Blocks that only overlap share their sectors' first fetch.
    """
    line = machine.spec.gm.line
    moves = {c: s.action for c, s in enumerate(work.steps) if isinstance(s.action, OffChip)}
    sizes = {code: move.spread.distinct * line for code, move in moves.items()}
    far, first, again = Counter[int](), Counter[int](), Counter[int]()
    if isinstance(machine.spec, XPUSpec) or len(np.unique(work.blocks)) == len(work.blocks):
        far = first = Counter({code: int(counts[code]) for code in moves})
    else:
        loads = {code for code, move in moves.items() if move.way is Way.LOAD}
        near = _near_bytes(machine, work, resident)
        shared, seen = _LRU(machine.cache_bytes), set[int]()
        for wave in _waves(work, set(moves), machine.vector.units * resident):
            leaving = [_past_own_cache(program, sizes, loads, near) for program in wave]
            for access in (each for turn in zip_longest(*leaving) for each in turn if each):
                code, block = access
                far[code] += 1
                if not shared.touch(block, sizes[code]):
                    (again if block in seen else first)[code] += 1
                    seen.add(block)
    asked: Counter[tuple[str, bool]] = Counter()
    for code, move in moves.items():
        asked[move.operand, move.way.writes] += first[code] * sizes[code]
    cold = {(flow.operand, flow.written): float(machine.cold_bytes(flow)) for flow in flows}
    result = [(0.0, 0.0)] * len(work.steps)
    for code, move in moves.items():
        key, times = (move.operand, move.way.writes), float(counts[code])
        # A GPU's L1 merges the loads of a program's warps, but writes each warp's sectors through.
        merged = not (isinstance(machine.spec, GPUSpec) and move.way in (Way.STORE, Way.ATOMIC))
        requested = far[code] * (sizes[code] if merged else move.spread.sectors * line)
        missed = sizes[code] * (again[code] + first[code] * cold.get(key, 0) / (asked[key] or 1))
        result[code] = (
            requested / times,
            (min(missed, requested) if machine.cache else requested) / times,
        )
    return result


def contention(work: Programs) -> dict[int, float]:
    """For each atomic step, the share of its executions that fall on its most wanted block."""
    ways = {c: s.action.way for c, s in enumerate(work.steps) if isinstance(s.action, OffChip)}
    atomics = [code for code, way in ways.items() if way is Way.ATOMIC]
    if not atomics:
        return {}
    moves = [np.array([code for code in script if code in ways], int) for script in work.scripts]
    codes = np.concatenate([moves[script] for script in work.script_of.tolist()])
    turns = {code: np.unique(work.blocks[codes == code], return_counts=True)[1] for code in atomics}
    return {code: float(counts.max() / counts.sum()) for code, counts in turns.items()}


def _near_bytes(machine: Machine, work: Programs, resident: int) -> int:
    """One program's share of its unit's own cache."""
    spare = machine.unit_memory - resident * work.on_chip_bytes
    return (max(0, spare) + _LEAST_L1_BYTES * isinstance(machine.spec, GPUSpec)) // resident


def _waves(work: Programs, moving: set[int], width: int) -> Iterator[list[list[_Access]]]:
    codes = [[code for code in script if code in moving] for script in work.scripts]
    blocks, scripts = iter(work.blocks.tolist()), work.script_of.tolist()
    for start in range(0, len(scripts), width):
        yield [
            list(zip(codes[script], blocks, strict=False))
            for script in scripts[start : start + width]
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
