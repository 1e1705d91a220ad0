"""Loads that a compiler moves ahead of the `dot` before them, as Triton's stages do."""

from typing import NamedTuple

from xpusim.sim.costs.hardware import Machine
from xpusim.sim.programs import AccessKind, Barrier, CopyWait, OffChip, Product, Programs

_STAGES = 2


class Pipeline(NamedTuple):
    """The steps that are fetched ahead, and the bytes that their stages take on chip."""

    loads: frozenset[int] = frozenset()
    nbytes: int = 0


def pipeline(machine: Machine, work: Programs) -> Pipeline:
    """The loads between one `dot` and the next, if nothing orders them and their stages fit."""
    if work.resources:  # the compiler has said which, and has counted their bytes
        moves = [(c, s.action) for c, s in enumerate(work.steps) if isinstance(s.action, OffChip)]
        return Pipeline(frozenset(code for code, move in moves if move.ahead))
    if not any(isinstance(step.action, Product) for step in work.steps):
        return Pipeline()
    loads, stage = set[int](), 0
    for trace in work.traces:
        follows_dot, between, nbytes = False, list[int](), 0
        for code in trace:
            action = work.steps[code].action
            if isinstance(action, Product):
                loads.update(between)
                follows_dot, between, stage, nbytes = True, [], max(stage, nbytes), 0
            elif follows_dot and isinstance(action, OffChip) and action.kind is AccessKind.LOAD:
                between.append(code)
                nbytes += action.coalescing.nbytes
            elif isinstance(action, OffChip | CopyWait | Barrier):
                follows_dot, between, nbytes = False, [], 0
    room = machine.staging_room(work)
    return Pipeline(frozenset(loads), _STAGES * stage) if _STAGES * stage <= room else Pipeline()
