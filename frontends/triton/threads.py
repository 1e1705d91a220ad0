"""Which warp makes each lane of an access, and in which request, by the compiler's layout."""

from functools import cached_property

import numpy as np

from xpusim.frontends.triton.analysis import LOADS, Analysis
from xpusim.frontends.triton.compiler import Answers, Place
from xpusim.frontends.triton.ir import Operation, Type
from xpusim.kernels.tiles.lanes import MANY, ThreadMap
from xpusim.kernels.tiles.patterns import ActiveElements
from xpusim.numerics.arrays import Array
from xpusim.sim.costs.kinds.gpu.tiles import WARP


def thread_maps(analysis: Analysis, answers: Answers) -> dict[Operation, ThreadMap]:
    """For each access, if the kernel was compiled for a GPU."""
    places = {each: answers.place(each.chain) for each in analysis.accesses if answers.places}
    bases = {each: place.layout.warps if place.layout else [] for each, place in places.items()}
    # For each bit of a warp's number, the values that the warps which have it set go on to store.
    needed = [
        analysis.needed_by(
            [e for e, own in bases.items() if e.name not in LOADS and any(own[bit : bit + 1])]
        )
        for bit in range(max(map(len, bases.values()), default=0))
    ]

    def is_spread(access: Operation) -> bool:
        own = bases[access] or [0] * len(needed) * (access.operands[0].type.size == 1)
        return access.name == "tt.load" and any(
            access.results[0] in values
            for basis, values in zip(own, needed, strict=False)
            if not basis
        )

    return {
        each: CompiledThreads(place, each.operands[0].type, is_spread(each))
        for each, place in places.items()
    }


class CompiledThreads(ThreadMap):
    """Several warps hold a tile that is small. The first of them makes its stores.

    They all load it, which matters only if it `is_spread` to what the others store. A tile with no
    layout is moved by the copy engine, and not by warps.
    """

    def __init__(self, place: Place, pointers: Type, is_spread: bool) -> None:
        layout = place.layout
        fits = layout and 2 ** sum(map(bool, layout.registers + layout.lanes + layout.warps))
        self._layout = layout if fits == pointers.size else None
        self._size, self._is_spread, self.ahead = pointers.size, is_spread, place.ahead
        self._vector = max(1, place.vector_bytes // pointers.dtype.itemsize)

    def requests(self, chosen: ActiveElements) -> Array:
        if self._layout is None:
            return chosen.positions // (WARP * self._vector)
        return np.asarray(self._holders[1][chosen.positions])

    def warps(self, chosen: ActiveElements) -> Array | None:
        if self._is_spread or self._size == 1:
            return np.full(chosen.count, MANY if self._is_spread else 0)
        if self._layout is None:
            return None
        return np.asarray(self._holders[0][chosen.positions])

    def lanes(self, chosen: ActiveElements) -> Array:
        if self._layout is None:
            return np.asarray(chosen.positions // self._vector % WARP)
        return np.asarray(self._holders[2][chosen.positions])

    @cached_property
    def _holders(self) -> tuple[Array, Array, Array]:
        """By position: the warp, the request and the lane."""
        assert self._layout is not None
        registers = [basis for basis in self._layout.registers if basis]
        bits = [(basis, 0, 0, 1 << at) for at, basis in enumerate(self._layout.lanes) if basis]
        bits += [(basis, 0, (1 << at) // self._vector, 0) for at, basis in enumerate(registers)]
        bits += [
            (basis, 1 << at, 1 << at + len(registers), 0)
            for at, basis in enumerate(self._layout.warps)
            if basis
        ]
        table = np.zeros((1, 4), np.int64)
        for bit in bits:
            table = np.concatenate([table, table ^ bit])
        table = table[np.argsort(table[:, 0])]
        return table[:, 1], table[:, 2], table[:, 3]
