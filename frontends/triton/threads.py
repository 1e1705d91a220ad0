"""Which warp makes each lane of an access, and in which request, by the compiler's layout."""

from functools import cached_property

import numpy as np

from xpusim.frontends.triton.compiler import Place
from xpusim.frontends.triton.ir import Type
from xpusim.kernels.tiles.lanes import MANY, ThreadMap
from xpusim.kernels.tiles.patterns import ActiveElements
from xpusim.numerics.arrays import Array
from xpusim.sim.costs.kinds.gpu.tiles import WARP


class CompiledThreads(ThreadMap):
    """Several warps hold a tile that is small. The first of them makes its stores.

    They all load it, which matters only if it `is_spread` over a larger one. A tile with no layout
    is moved by the copy engine, and not by warps.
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
        if self._size == 1:
            return np.full(chosen.count, MANY if self._is_spread else 0)
        if self._layout is None:
            return None
        if self._is_spread and not all(self._layout.warps):
            return np.full(chosen.count, MANY)
        return np.asarray(self._holders[0][chosen.positions])

    @cached_property
    def _holders(self) -> tuple[Array, Array]:
        """By position: the warp, and the request."""
        assert self._layout is not None
        registers = [basis for basis in self._layout.registers if basis]
        bits = [(basis, 0, 0) for basis in self._layout.lanes if basis]
        bits += [(basis, 0, (1 << at) // self._vector) for at, basis in enumerate(registers)]
        bits += [
            (basis, 1 << at, 1 << at + len(registers))
            for at, basis in enumerate(self._layout.warps)
            if basis
        ]
        table = np.zeros((1, 3), np.int64)
        for bit in bits:
            table = np.concatenate([table, table ^ bit])
        table = table[np.argsort(table[:, 0])]
        return table[:, 1], table[:, 2]
