"""A buffer in global memory or L3: races between programs, and what a launch touched of it."""

from collections import defaultdict

import numpy as np

from xpusim.devices import Device
from xpusim.kernels.tiles.memories import VERBS, Memory, Touch
from xpusim.kernels.tiles.patterns import Selection
from xpusim.kernels.tiles.running import Running
from xpusim.memory.allocation import poison
from xpusim.memory.buffer import Buffer, Footprint
from xpusim.memory.dtypes import Array
from xpusim.memory.findings import Kind
from xpusim.memory.ranges import Extent
from xpusim.memory.sites import Site
from xpusim.sim.programs import OffChip, Way

READ, WRITE, ATOMIC = "read", "wrote", "updated"
_MODES = {
    Way.LOAD: READ,
    Way.COPY_IN: READ,
    Way.STORE: WRITE,
    Way.COPY_OUT: WRITE,
    Way.ATOMIC: ATOMIC,
}
_CONFLICTS = {READ: (WRITE, ATOMIC), WRITE: (WRITE, ATOMIC, READ), ATOMIC: (WRITE, READ)}


class OffChipMemory(Memory):
    """A whole allocation, as one type. `operand` is the first argument that points into it."""

    def __init__(self, device: Device, operand: str, pointer: Buffer) -> None:
        self.operand = operand
        self.dtype = dtype = pointer.dtype
        self.allocation = allocation = pointer.allocation
        self.name = allocation.name
        self._base = Buffer(pointer.lease, dtype, pointer.byte_offset % dtype.itemsize)
        self.size, self.address = self._base.size, self._base.address
        self.flat = None
        if device.computes(dtype, allocation.nbytes) and not allocation.values_absent:
            storage = allocation.bytes() if allocation.live else poison(allocation.nbytes)
            self.flat = self._base.view(self.size).array_over(storage, self._base.byte_offset)
        self.unwritten = (
            self._find_unwritten() if device.checks.enabled and allocation.live else None
        )
        # The stamp of each distinct access's first execution.
        self._log: dict[str, dict[tuple[Selection, int], int]] = {READ: {}, WRITE: {}, ATOMIC: {}}
        # For each element, the stamp of an access that not every later program is ordered after.
        self._marks: dict[str, Array] = {}

    @property
    def has_been_read(self) -> bool:
        return bool(self._log[READ])

    def forget_values(self) -> None:
        self.flat = None

    def charge(self, running: Running, touch: Touch, way: Way, site: tuple[str, int]) -> None:
        lanes, itemsize = running.lanes, self.dtype.itemsize
        address = self.address + touch.start * itemsize
        spread, sectors = lanes.block(touch.chosen, itemsize, address, way is Way.ATOMIC)
        numbers, key = running.block_numbers, (address // lanes.sector, sectors, way.writes)
        running.blocks.append(numbers.setdefault(key, len(numbers)))
        running.step(OffChip(way, self.operand, spread), site)
        stamp = running.ordering.stamp(site)
        self._log[_MODES[way]].setdefault((touch.chosen, touch.start), stamp)

    def check(self, running: Running, touch: Touch, way: Way, site: tuple[str, int]) -> None:
        mode, marks = _MODES[way], self._marks
        if mode not in marks:
            if mode == READ and not marks:
                return  # until something writes, the log of reads is enough
            for each in (mode, READ):
                if each not in marks and (each == mode or self._log[READ]):
                    marks[each] = self._replayed(each)
        ordering, index = running.ordering, touch.chosen.index
        own = marks[mode][touch.start :]
        before, reported = own[index], set[Kind]()
        for other in _CONFLICTS[mode]:
            if other in marks and (stamps := marks[other][touch.start :][index]).any():
                kind = Kind.READ_WRITE_RACE if READ in (mode, other) else Kind.WRITE_WRITE_RACE
                racing = (stamps != 0) & (stamps < ordering.first) & ~_ordered(running, stamps)
                if kind not in reported and racing.any():
                    reported.add(kind)
                    earlier = ordering.stamps[stamps[racing][0]]
                    running.report(
                        kind,
                        f"{VERBS[way]} {touch.describe(racing)}, which program "
                        f"{running.label(earlier.program)} {other} at "
                        f"{Site(earlier.file, earlier.line)}; nothing orders the two",
                        self.allocation,
                    )
        stamp = ordering.stamp(site)
        if before.any():
            replaced = (before == 0) | (before >= ordering.first) | _ordered(running, before)
            own[index] = np.where(replaced, stamp, before)
        else:
            own[index] = stamp

    def footprint(self, written: bool, sector: int) -> Footprint | None:
        """All that was read, or all that was written."""
        bases: dict[Selection, list[int]] = defaultdict(list)
        for mode in (WRITE if written else READ, ATOMIC):
            for chosen, start in self._log[mode]:
                bases[chosen].append(start)
        if not bases:
            return None
        itemsize, offset = self.dtype.itemsize, self._base.byte_offset
        starts, ends = (
            np.concatenate([np.add.outer(at, c.runs[edge]).ravel() for c, at in bases.items()])
            * itemsize
            + offset
            for edge in (0, 1)
        )
        touched = Extent.union(starts, ends)
        shift = (self.address - offset) % sector
        sectors = Extent.union((starts + shift) // sector, -(-(ends + shift) // sector)).nbytes
        coverage = sectors * sector / (self.size * itemsize)
        return Footprint(self._base, (self.size,), coverage=coverage, touched=touched)

    def _replayed(self, mode: str) -> Array:
        marks = np.zeros(self.size, np.int32)
        for (chosen, start), stamp in reversed(self._log[mode].items()):
            marks[start:][chosen.index] = stamp
        return marks

    def _find_unwritten(self) -> Array | None:
        assert self.allocation is not None
        gaps = self.allocation.shadow.contents.gaps(self.allocation.nbytes)
        if not gaps:
            return None
        unwritten, itemsize, offset = (
            np.zeros(self.size, bool),
            self.dtype.itemsize,
            self._base.byte_offset,
        )
        for start, end in gaps:
            unwritten[max(0, start - offset) // itemsize : -(-(end - offset) // itemsize)] = True
        return unwritten


def _ordered(running: Running, stamps: Array) -> Array:
    ordering = running.ordering
    if not ordering.has_acquired:
        return np.zeros(stamps.shape, bool)
    earlier = [
        s for s in np.unique(stamps).tolist() if 0 < s < ordering.first and ordering.precedes(s)
    ]
    return np.isin(stamps, earlier)
