"""A buffer in global memory or L3: races between programs, and what a launch touched of it."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import chain

import numpy as np

from xpusim.devices.checks.values import non_finite_kinds
from xpusim.kernels.tiles.histories import History, Visit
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
from xpusim.memory.allocation import Allocation, poison
from xpusim.memory.buffer import Buffer, Footprint
from xpusim.memory.findings import Kind
from xpusim.memory.origins import Site
from xpusim.memory.ranges import Extent
from xpusim.numerics.arrays import Array
from xpusim.sim.programs import AccessKind, OffChip


class OffChipMemory(Memory):
    """A whole allocation, as one type. `operand` is the first argument that points into it."""

    allocation: Allocation

    def __init__(self, running: LaunchState, operand: str, pointer: Buffer) -> None:
        allocation, dtype = pointer.allocation, pointer.dtype
        super().__init__(allocation.name, dtype, running)
        self.operand, self.allocation = operand, allocation
        self._itemsize, self._sector = dtype.itemsize, running.lanes.sector
        self._base = Buffer(pointer.ref, dtype, pointer.byte_offset % dtype.itemsize)
        self.size, self.address = self._base.size, self._base.address
        if running.ctx.device.computes(dtype, allocation.nbytes) and not allocation.values_absent:
            storage = allocation.bytes() if allocation.live else poison(allocation.nbytes)
            self.flat = self._base.view(self.size).array_over(storage, self._base.byte_offset)
        self._gaps = self._find_gaps() if running.checking and allocation.live else None
        # What this launch has written, kept from the first read of a buffer with gaps.
        self._written: Array | None = None
        self._histories: dict[str, History] = {}

    def access(
        self, running: LaunchState, touch: ElementAccess, access_kind: AccessKind, site: Line
    ) -> None:
        mode, histories, chosen = MODES[access_kind], self._histories, touch.chosen
        if running.checking:
            if mode is not WRITE and self._gaps is not None:
                self.report_unwritten(
                    running, touch, access_kind, self._unwritten(touch, self._gaps)
                )
            if mode is not READ and self._written is not None:
                self._written[touch.start :][chosen.index] = True
            if mode is WRITE and len(chosen.distinct) < chosen.count:
                self.check_one_writer(running, touch)
            for other in CONFLICTS[mode]:
                if other in histories and (race := histories[other].race(running, touch)):
                    self._report_race(running, touch, access_kind, other, *race)
        sector, excess = divmod(self.address + touch.start * self._itemsize, self._sector)
        if (known := chosen.derived.get(key := (self, access_kind, site, excess))) is None:
            coalescing, sectors = running.lanes.block(
                chosen, self._itemsize, excess, mode is ATOMIC
            )
            known = chosen.derived[key] = (
                running.code(OffChip(access_kind, self.operand, coalescing), site),
                running.block_numbers[sectors, access_kind.writes],
                histories.setdefault(mode, History(self.size)),
                site,
            )
        code, block_numbers, history, site = known
        history.add(running, touch, site)
        running.blocks.append(block_numbers[sector])
        running.take(code)

    def landed(
        self, running: LaunchState, touch: ElementAccess, access_kind: AccessKind, site: Line
    ) -> None:
        if running.ordering.is_published(running.number, 0):
            self._histories[MODES[access_kind]].add(running, touch, site)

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

    def _report_race(
        self,
        running: LaunchState,
        touch: ElementAccess,
        access_kind: AccessKind,
        other: str,
        racing: Array,
        visit: Visit,
    ) -> None:
        _, _, program, _, site = visit
        running.report(
            Kind.READ_WRITE_RACE if READ in (MODES[access_kind], other) else Kind.WRITE_WRITE_RACE,
            f"{VERBS[access_kind]} {touch.describe(racing)}, which program "
            f"{running.label(program)} {other} at {Site(*site)}; nothing orders the two",
            self.allocation,
        )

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
