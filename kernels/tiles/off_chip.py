"""A buffer in global memory or L3: races between programs, and what a launch touched of it."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import chain

import numpy as np

from xpusim.devices.checks.values import non_finite_kinds
from xpusim.kernels.tiles.histories import History
from xpusim.kernels.tiles.lanes import ThreadMap
from xpusim.kernels.tiles.memories import (
    ATOMIC,
    CONFLICTS,
    MODES,
    READ,
    VERBS,
    WRITE,
    ElementAccess,
    Memory,
)
from xpusim.kernels.tiles.patterns import ActiveElements
from xpusim.kernels.tiles.running import LaunchState, Line
from xpusim.kernels.tiles.sightings import Seen, Sighting, Target, as_matrix
from xpusim.kernels.tiles.warps import Locks, warp_race
from xpusim.memory.allocation import Allocation, poison
from xpusim.memory.buffer import Buffer, Footprint
from xpusim.memory.findings import Kind, Party
from xpusim.memory.origins import Site
from xpusim.memory.ranges import Extent
from xpusim.numerics.arrays import Array, Shape
from xpusim.sim.costs.kinds.gpu.tiles import WARP
from xpusim.sim.programs import AccessKind, OffChip


class OffChipMemory(Memory):
    """A whole allocation, as one type. `operand` is the first argument that points into it."""

    allocation: Allocation

    def __init__(self, running: LaunchState, operand: str, pointer: Buffer, locks: Locks) -> None:
        allocation, dtype = pointer.allocation, pointer.dtype
        super().__init__(allocation.name, dtype, running)
        self.operand, self.allocation = operand, allocation
        self._itemsize, self._sector = dtype.itemsize, running.lanes.sector
        self._base = Buffer(pointer.ref, dtype, pointer.byte_offset % dtype.itemsize)
        self.size, self.address = self._base.size, self._base.address
        self.flat = self._find_values(running)
        self._gaps = self._find_gaps() if running.checking and allocation.live else None
        # What this launch has written, kept from the first read of a buffer with gaps.
        self._written: Array | None = None
        self._histories: dict[str, History] = {}
        self._locks = locks
        self._targets: list[Target] = []

    def draw_as(self, name: str, first: int, shape: Shape, strides: Shape) -> None:
        """Pictures of the accesses to this view show it, and not the whole buffer."""
        matrix = as_matrix(shape, strides)
        self._targets.append(Target(name, False, self._itemsize, self.address, first, *matrix))

    def _target(self, element: int) -> Target:
        whole = Target(self.operand, False, self._itemsize, self.address, 0, 1, *[self.size] * 2)
        return next((each for each in self._targets if each.holds(element)), whole)

    def access(
        self,
        running: LaunchState,
        touch: ElementAccess,
        access_kind: AccessKind,
        site: Line,
        threads: ThreadMap | None = None,
    ) -> None:
        mode, histories, chosen = MODES[access_kind], self._histories, touch.chosen
        sector, excess = divmod(self.address + touch.start * self._itemsize, self._sector)
        if (known := chosen.derived.get(key := (self, access_kind, site, excess, threads))) is None:
            known = chosen.derived[key] = self._describe(running, touch, *key[1:])
        code, block_numbers, history, site, threads, sighting = known
        if running.is_followed:
            sighting.visit(running.ids, chosen, touch.start)
        if running.checking:
            if mode is not WRITE and self._gaps is not None:
                self.report_unwritten(
                    running, touch, access_kind, self._unwritten(touch, self._gaps)
                )
            if mode is not READ and self._written is not None:
                self._written[touch.start :][chosen.index] = True
            if mode is WRITE and len(chosen.distinct) < chosen.count:
                self.check_one_writer(running, touch)
                threads = None  # its warps' races with one another are told of once
            for other in CONFLICTS[mode]:
                if other in histories and histories[other].may_meet(touch):
                    self._check_races(running, touch, access_kind, other, threads)
            if self._locks.watched:
                self._locks.check(running, touch)
        history.add(running, touch, site, threads)
        running.blocks.append(block_numbers[sector])
        running.take(code)

    def publish(self, running: LaunchState, touch: ElementAccess) -> None:
        running.ordering.exchange(running.number, (self, touch.start))
        if running.checking:
            self._locks.exchange(running, touch)

    def _describe(
        self,
        running: LaunchState,
        touch: ElementAccess,
        access_kind: AccessKind,
        site: Line,
        excess: int,
        threads: ThreadMap | None,
    ) -> tuple[int, dict[int, int], History, Line, ThreadMap | None, Sighting]:
        """What like accesses share: a step's code, the numbers of blocks, and so on."""
        mode, threads, chosen = MODES[access_kind], threads or running.lanes, touch.chosen
        coalescing, sectors = running.lanes.block(
            chosen, self._itemsize, excess, mode is ATOMIC, threads
        )
        if mode not in self._histories:
            self._histories[mode] = History(self.size)
            if mode is WRITE:
                self._locks.stores[self] = self._histories[mode]
        units = coalescing.runs if running.lanes.local_bytes else coalescing.sectors
        rank = units / coalescing.requests, coalescing.nbytes
        seen = Seen(rank, chosen, touch.start, threads, running.ids)
        has_warps = running.lanes.is_gpu and running.lanes.threads > WARP
        return (
            running.code(OffChip(access_kind, self.operand, coalescing, threads.ahead), site),
            running.block_numbers[sectors, access_kind.writes],
            self._histories[mode],
            site,
            threads if has_warps and not access_kind.is_copy else None,
            running.sightings.note(site, access_kind, self._target(touch.start), seen),
        )

    def landed(
        self, running: LaunchState, touch: ElementAccess, access_kind: AccessKind, site: Line
    ) -> None:
        if running.ordering.is_published(running.number, 0):
            self._histories[MODES[access_kind]].add(running, touch, site, None)

    def has_odd_inputs(self) -> bool:
        """Whether it has been read, and came with a NaN or an infinity."""
        if self.flat is None or not self.dtype.is_float or self._histories.keys() <= {WRITE}:
            return False
        given = [self.flat] if self._gaps is None else np.split(self.flat, self._gaps)[::2]
        return bool(non_finite_kinds(np.concatenate(given)) - {"-inf"})

    def footprint(self, written: bool) -> Footprint | None:
        """All that was read, or all that was written."""
        bases: dict[ActiveElements, set[int]] = defaultdict(set)
        for chosen, start in self._visited(WRITE if written else READ):
            bases[chosen].add(start)
        if not bases:
            return None
        itemsize, sector, offset = self._itemsize, self._sector, self._base.byte_offset
        runs = [
            np.add.outer(chosen.runs(), list(at)).reshape(2, -1) for chosen, at in bases.items()
        ]
        touched = Extent.union(*(np.concatenate(runs, axis=1) * itemsize + offset))
        starts, ends = touched.runs or np.array([[touched.start], [touched.end]])
        shift = (self.address - offset) % sector
        sectors = Extent.union((starts + shift) // sector, -(-(ends + shift) // sector)).nbytes
        coverage = sectors * sector / (self.size * itemsize)
        return Footprint(self._base, (self.size,), coverage=coverage, touched=touched)

    def _visited(self, mode: str) -> Iterable[tuple[ActiveElements, int]]:
        """Atomics both read and write."""
        histories = [self._histories[each] for each in (mode, ATOMIC) if each in self._histories]
        return chain.from_iterable(history.places() for history in histories)

    def _find_values(self, running: LaunchState) -> Array | None:
        allocation = self.allocation
        if allocation.values_absent or not running.ctx.device.computes(
            self.dtype, allocation.nbytes
        ):
            return None
        storage = allocation.bytes() if allocation.live else poison(allocation.nbytes)
        return self._base.view(self.size).array_over(storage, self._base.byte_offset)

    def _check_races(
        self,
        running: LaunchState,
        touch: ElementAccess,
        access_kind: AccessKind,
        other: str,
        threads: ThreadMap | None,
    ) -> None:
        """Against the `other` mode's accesses: other programs', then this one's other warps'."""
        history, verb = self._histories[other], VERBS[access_kind]
        if (race := history.race(running, touch)) and self._matters(touch, race[0]):
            racing, (_, _, program, _, site, *_) = race
            is_read = READ in (MODES[access_kind], other)
            running.report(
                Kind.READ_WRITE_RACE if is_read else Kind.WRITE_WRITE_RACE,
                f"{verb} {touch.describe(racing)}, which program "
                f"{running.label(program)} {other} at {Site(*site)}; nothing orders the two",
                self.allocation,
                other=Party(
                    "races with", f"program {running.label(program)} {other} it", Site(*site)
                ),
            )
        if threads and (race := warp_race(running, history, touch, threads)):
            racing, (_, _, _, _, site, *_) = race
            if self._matters(touch, racing):
                running.report(
                    Kind.MISSING_BARRIER,
                    f"{verb} {touch.describe(racing)}, which another of its warps {other} at "
                    f"{Site(*site)}, with no barrier between",
                    self.allocation,
                    other=Party("races with", f"another warp {other} it", Site(*site)),
                )

    def _matters(self, touch: ElementAccess, racing: Array) -> bool:
        """Whether the order of a race in these lanes could change the result."""
        return True

    def _unwritten(self, touch: ElementAccess, gaps: Array) -> Array:
        if self._written is None:
            self._written = np.zeros(self.size, bool)
            for chosen, start in self._visited(WRITE):
                self._written[start:][chosen.index] = True
        missing = ~self._written[touch.start :][touch.chosen.index]
        if np.count_nonzero(missing):
            missing &= gaps.searchsorted(touch.chosen.offsets + touch.start, "right") % 2 == 1
        return missing

    def _find_gaps(self) -> Array | None:
        """The starts and ends, by turns, of the elements that were unwritten at the launch."""
        gaps = self.allocation.shadow.contents.gaps(self.allocation.nbytes)
        if not gaps:
            return None
        itemsize = self.dtype.itemsize
        edges = (np.array(gaps) - self._base.byte_offset + [0, itemsize - 1]) // itemsize
        return np.maximum.accumulate(np.maximum(edges.ravel(), 0))
