"""A tile kernel's wasteful steps, and the launch as it would be with some of them mended."""

from collections.abc import Collection
from dataclasses import replace
from typing import Literal, TypeAlias

import numpy as np

from xpusim.numerics.arrays import Array
from xpusim.sim.costs.hardware import Machine
from xpusim.sim.programs import AccessKind, Action, OffChip, OnChip, Programs

Waste: TypeAlias = Literal["uncoalesced", "bank conflict", "small DMA"]
# Below this many times the least cost, an access is only a little misaligned or ragged.
_WASTEFUL = 2


def full_transfer_bytes(machine: Machine) -> int | None:
    """The size of a DMA transfer that takes as long to move as to set up."""
    if not machine.access.dma_cycles:
        return None
    return round(machine.access.dma_cycles / float(machine.vector.port_cycles(1, 1)))


def waste_of(machine: Machine, action: Action) -> Waste | None:
    if isinstance(action, OnChip):
        return "bank conflict" if action.wavefronts >= _WASTEFUL * action.ideal > 0 else None
    if not isinstance(action, OffChip):
        return None
    moved = action.coalescing
    if full := full_transfer_bytes(machine):
        is_small = moved.nbytes * _WASTEFUL <= moved.runs * full
        return "small DMA" if is_small and action.kind is not AccessKind.ATOMIC else None
    return "uncoalesced" if moved.sectors >= _WASTEFUL * _fewest_sectors(machine, action) else None


def mended(machine: Machine, work: Programs, codes: Collection[int]) -> Programs:
    """These steps move the same bytes, but in whole sectors, without conflicts or in large DMAs."""
    steps, shrunk = list(work.steps), dict[int, int]()
    for code in codes:
        action = steps[code].action
        if isinstance(action, OnChip):
            action = action._replace(wavefronts=action.ideal)
        elif isinstance(action, OffChip):
            moved, fewest = action.coalescing, _fewest_sectors(machine, action)
            dense = moved._replace(
                sectors=min(moved.sectors, fewest), distinct=min(moved.distinct, fewest), runs=0
            )
            shrunk[code] = round(moved.distinct / dense.distinct)
            action = action._replace(coalescing=dense)
            if full := full_transfer_bytes(machine):
                # A loop's tiny accesses become one, which waits for memory once.
                rounds = max(trace.count(code) for trace in work.traces)
                action = action._replace(ahead=min(rounds, full // moved.nbytes))
        steps[code] = steps[code]._replace(action=action)
    return replace(work, steps=tuple(steps), blocks=_split_blocks(work, shrunk))


def _fewest_sectors(machine: Machine, action: OffChip) -> int:
    moved = action.coalescing
    return max(moved.requests, -(-moved.nbytes // machine.spec.gm.line))


def _split_blocks(work: Programs, shrunk: dict[int, int]) -> Array:
    """Accesses that shared sectors, each for a part of them, now have sectors of their own."""
    if max(shrunk.values(), default=1) == 1:
        return work.blocks
    moving = np.array([isinstance(step.action, OffChip) for step in work.steps])
    moves = [(trace := np.array(each, int))[moving[trace]] for each in work.traces]
    codes = np.concatenate([moves[trace] for trace in work.window.tolist()])
    parts = np.array([shrunk.get(code, 1) for code in range(len(work.steps))])[codes]
    order = np.argsort(work.blocks, kind="stable")
    ordered, turns = work.blocks[order], np.empty(len(order), int)
    turns[order] = np.arange(len(order)) - np.searchsorted(ordered, ordered)
    return np.asarray(work.blocks * parts.max() + turns % parts)
