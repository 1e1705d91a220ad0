"""For each line and array, the worst access of a launch and where its first programs go."""

from dataclasses import dataclass, field
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np

from xpusim.kernels.tiles.lanes import Lanes, ThreadMap
from xpusim.kernels.tiles.patterns import ActiveElements
from xpusim.kernels.tiles.tilings import Visit, thinned, tiling
from xpusim.numerics.arrays import Array, Shape
from xpusim.sim.accesses import BANK_BYTES, BANKS, AccessExample, Measure, Piece
from xpusim.sim.programs import AccessKind

# Of requests that are equally wasteful, the largest is shown.
_TIE_BREAK = 1e-6
_PROGRAMS, _VISITS, _PIECES, _SIGHTINGS = 4, 4, 32, 64


class Target(NamedTuple):
    """An array, as `rows` of `pitch` elements from element `first` of a memory at `address`."""

    name: str
    on_chip: bool
    itemsize: int
    address: int = 0
    first: int = 0
    rows: int = 1
    columns: int = 1
    pitch: int = 1

    def holds(self, element: int) -> bool:
        row, column = divmod(element - self.first, self.pitch)
        return 0 <= row < self.rows and column < self.columns


class Seen(NamedTuple):
    """An access whose lowest element is `start`. Of two, the worse has the higher `rank`."""

    rank: tuple[float, int]
    chosen: ActiveElements
    start: int
    threads: ThreadMap
    program: Shape


@dataclass
class Sighting:
    worst: Seen
    visits: dict[Shape, list[Visit]] = field(default_factory=dict)

    def visit(self, program: Shape, chosen: ActiveElements, start: int) -> None:
        if len(visits := self.visits.setdefault(program, [])) < _VISITS:
            visits.append(Visit(thinned(chosen.offsets), start))


class Sightings:
    """The `followed` programs are the first four, as a square if the grid has two long axes."""

    def __init__(self, lanes: Lanes, grid: Shape) -> None:
        self._lanes = lanes
        self._found: dict[tuple[tuple[str, int], AccessKind, Target], Sighting] = {}
        # The on-chip steps that have been noted.
        self.codes = set[int]()
        long = [axis for axis, size in enumerate(grid) if size > 1][:2]
        steps = [prod(grid[:axis]) for axis in long]
        along = range(_PROGRAMS // max(1, len(long)))
        self.followed = {int(np.dot(ids, steps)) for ids in product(along, repeat=len(long))}

    def note(self, site: tuple[str, int], kind: AccessKind, target: Target, seen: Seen) -> Sighting:
        sighting = self._found.setdefault((site, kind, target), Sighting(seen))
        if seen.rank > sighting.worst.rank:
            sighting.worst = seen
        return sighting

    def examples(self) -> tuple[AccessExample, ...]:
        found = list(self._found.items())
        if len(found) > _SIGHTINGS:
            found.sort(key=lambda each: each[1].worst.rank, reverse=True)
        return tuple(self._example(*key, sighting) for key, sighting in found[:_SIGHTINGS])

    def _example(
        self, site: tuple[str, int], kind: AccessKind, target: Target, sighting: Sighting
    ) -> AccessExample:
        lanes, (_, chosen, start, threads, program) = self._lanes, sighting.worst
        itemsize, requests = target.itemsize, threads.requests(chosen)
        excess = (target.address + target.first * itemsize) % lanes.sector
        addresses = (chosen.offsets + (start - target.first)) * itemsize + excess
        measure: Measure
        if lanes.is_gpu:
            measure = "passes" if target.on_chip else "sectors"
            costs, least = _request_costs(requests, addresses, target, lanes.sector, kind)
            worst = int(np.argmax(costs / np.maximum(least, 1) + least * _TIE_BREAK))
            taking, cost, fewest = requests == worst, int(costs[worst]), int(least[worst])
            owners, warps = threads.lanes(chosen)[taking], threads.warps(chosen)
            order = np.lexsort((addresses[taking], owners))
            pieces = _pieces(owners[order], addresses[taking][order], itemsize)
            warp = None if warps is None else max(0, int(warps[taking][0]))
            masked = _masked(chosen, threads, worst, owners)
        else:
            measure = "transfers" if lanes.local_bytes and not target.on_chip else "pieces"
            pieces = _pieces(requests, addresses, itemsize, _PIECES)
            cost = 1 + int(np.count_nonzero((np.diff(addresses) - itemsize) | np.diff(requests)))
            warp, masked, fewest = None, (), 1 + int(np.count_nonzero(np.diff(requests)))
        return AccessExample(
            *(*site, kind.value, target.name, target.on_chip, itemsize, program, warp),
            *(pieces, masked, measure, cost, fewest),
            tiling(sighting.visits, target.first, target.rows, target.columns, target.pitch),
        )


def as_matrix(shape: Shape, strides: Shape) -> tuple[int, int, int]:
    """A view's rows, columns and pitch, in the order in which it lies in memory."""
    axes = sorted((step, size) for step, size in zip(strides, shape, strict=True) if size > 1)
    span = 1 + sum(abs(step) * (size - 1) for step, size in axes)
    if len(axes) < 2 or axes[0][0] < 1 or axes[0][0] * (axes[0][1] - 1) >= axes[1][0]:
        return 1, span, span
    (step, size), (pitch, _) = axes[:2]
    return -(-span // pitch), step * (size - 1) + 1, pitch


def _request_costs(
    requests: Array, addresses: Array, target: Target, sector: int, kind: AccessKind
) -> tuple[Array, Array]:
    """For each request, its sectors or its passes, and the fewest that its bytes allow."""
    is_atomic, count = kind is AccessKind.ATOMIC, int(requests.max()) + 1
    if target.on_chip:
        each = np.arange(max(1, target.itemsize // BANK_BYTES))
        words = np.add.outer(addresses // BANK_BYTES, each).reshape(-1)
        owners, words, repeats = _distinct(np.repeat(requests, len(each)), words)
        weights = repeats if is_atomic else None
        banks = np.bincount(owners * BANKS + words % BANKS, weights, count * BANKS)
        banks = banks.reshape(count, BANKS)
        return banks.max(axis=1), -(-banks.sum(axis=1) // BANKS)
    least = -(-np.bincount(requests) * target.itemsize // sector)
    if not is_atomic:
        return np.bincount(_distinct(requests, addresses // sector)[0]), least
    owners, addresses, repeats = _distinct(requests, addresses)
    firsts = np.flatnonzero(np.diff(owners, prepend=-1) | np.diff(addresses // sector, prepend=-1))
    return np.bincount(owners[firsts], np.maximum.reduceat(repeats, firsts)), least


def _distinct(groups: Array, values: Array) -> tuple[Array, Array, Array]:
    width = int(values.max()) + 1
    keys, repeats = np.unique(groups * width + values, return_counts=True)
    return keys // width, keys % width, repeats


def _pieces(
    owners: Array, addresses: Array, itemsize: int, most: int | None = None
) -> tuple[Piece, ...]:
    breaks = np.flatnonzero((np.diff(addresses) - itemsize) | np.diff(owners)) + 1
    starts = np.concatenate([[0], breaks])
    starts, sizes = starts[:most], np.diff(starts, append=len(owners))[:most] * itemsize
    return tuple(map(Piece, owners[starts].tolist(), addresses[starts].tolist(), sizes.tolist()))


def _masked(
    chosen: ActiveElements, threads: ThreadMap, request: int, active: Array
) -> tuple[int, ...]:
    if chosen.lanes is None:
        return ()
    whole = ActiveElements(np.zeros(chosen.size, np.int64), None)
    lanes = threads.lanes(whole)[threads.requests(whole) == request]
    return tuple(sorted({*lanes.tolist()} - {*active.tolist()}))
