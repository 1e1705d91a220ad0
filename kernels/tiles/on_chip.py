"""Shared and local memory: their capacities, and the barriers that shared memory needs."""

from math import prod

import numpy as np

from xpusim.configs.units import format_size
from xpusim.devices import InvalidArgument
from xpusim.kernels.tiles.lanes import MANY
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
from xpusim.kernels.tiles.running import LaunchState, Line, line
from xpusim.kernels.tiles.shapes import require_size
from xpusim.kernels.tiles.sightings import Seen, Target
from xpusim.memory.allocation import poison
from xpusim.memory.dtypes import DType
from xpusim.memory.findings import Kind, Party
from xpusim.memory.origins import Site
from xpusim.memory.space import round_up
from xpusim.numerics.arrays import Array, Shape
from xpusim.sim.programs import AccessKind

_SHARED_ALIGNMENT, _LOCAL_ALIGNMENT = 16, 64


class _Marks:
    """One mode's accesses since the last barrier: for each element, the thread that made them."""

    def __init__(self, size: int) -> None:
        self.threads = np.zeros(size, np.int16)
        self.accesses: list[tuple[ElementAccess, Array, Line]] = []

    def blame(self, element: int, thread: int) -> Line:
        """The latest line at which some other thread touched the element."""
        return next(
            site
            for touch, owners, site in reversed(self.accesses)
            for owner in owners[touch.chosen.distinct == element - touch.start]
            if owner != thread or thread == MANY
        )


class OnChipMemory(Memory):
    """It lasts for one program. A local buffer has a row for each core, `pitch` elements apart."""

    def __init__(
        self, running: LaunchState, shape: Shape, dtype: DType, name: str | None, is_local: bool
    ) -> None:
        lanes, kind = running.lanes, "local" if is_local else "shared"
        if is_local and not lanes.local_bytes:
            raise InvalidArgument(
                f"Only an XPU has local memory, which {running.ctx.spec.name} is not; use "
                "tiles.shared, or keep the values in a tile."
            )
        super().__init__(name or f"{kind} buffer of line {line()[1]}", dtype, running.program)
        self.shape, self.is_local = shape, is_local
        alignment = _LOCAL_ALIGNMENT if is_local else _SHARED_ALIGNMENT
        nbytes, copies = round_up(prod(shape) * dtype.itemsize, alignment), 1
        # A gap between cores keeps a copy from running on from one's memory into the next's.
        self.pitch = (nbytes + alignment) // dtype.itemsize
        self.size, capacity = prod(shape), lanes.shared_bytes
        if is_local:
            copies = lanes.threads
            self.size, capacity = copies * self.pitch, lanes.local_bytes
        used = running.on_chip_bytes[kind] = running.on_chip_bytes.get(kind, 0) + nbytes
        if used > capacity:
            running.report(
                Kind.ON_CHIP_OVERFLOW,
                f"holds {format_size(used)} of {kind} memory{' in each core' * is_local} with "
                f"'{self.name}', but {running.ctx.spec.name} has {format_size(capacity)}"
                + " for one program"
                * lanes.is_gpu,
            )
        require_size((copies, *shape) if is_local else shape)
        running.most_on_chip = max(running.most_on_chip, used * copies)
        if running.ctx.device.values or not dtype.is_float:
            self.flat = poison(self.size * dtype.itemsize).view(dtype.numpy)
        self._unwritten = np.ones(self.size, bool)
        self._is_watched = running.checking and not is_local and lanes.threads > 1
        self._barriers = running.barriers
        self._marks: dict[str, _Marks] = {}
        self._complaints: dict[Line, tuple[str, Party]] = {}

    def element(self, index: int) -> str:
        core, within = divmod(index, self.pitch) if self.is_local else (0, index)
        if not 0 <= within < prod(self.shape):
            return f"{index:,}"
        return str([core] * self.is_local + [int(i) for i in np.unravel_index(within, self.shape)])

    def access(
        self, running: LaunchState, touch: ElementAccess, access_kind: AccessKind, site: Line
    ) -> None:
        mode, chosen, is_copy = MODES[access_kind], touch.chosen, access_kind.is_copy
        if running.checking:
            unwritten = self._unwritten[touch.start :]
            if mode is not WRITE:
                self.report_unwritten(running, touch, access_kind, unwritten[chosen.index])
            if mode is not READ:
                unwritten[chosen.index] = False
        if self._is_watched:
            owners = running.lanes.owners(chosen)
            self._check(running, touch, mode, owners, site, VERBS[access_kind])
            if not is_copy:
                self._mark(running, touch, mode, owners, site)
        if not is_copy:
            itemsize = self.dtype.itemsize
            banks = running.lanes.banks(chosen, itemsize, touch.start * itemsize, mode is ATOMIC)
            code = running.code(banks, site)
            if running.is_followed or code not in running.sightings.codes:
                running.sightings.codes.add(code)
                rank = banks.wavefronts / (banks.ideal or 1), banks.nbytes
                seen = Seen(rank, chosen, touch.start, running.lanes, running.ids)
                running.sightings.note(site, access_kind, Target(self.name, True, itemsize), seen)
            running.take(code)

    def landed(
        self, running: LaunchState, touch: ElementAccess, access_kind: AccessKind, site: Line
    ) -> None:
        if self._is_watched:
            self._mark(running, touch, MODES[access_kind], running.lanes.owners(touch.chosen), site)

    def read_by_all(self, running: LaunchState, touch: ElementAccess, barriers: int) -> None:
        """Every thread of a `dot` reads all of its operands, unless they left before a barrier."""
        if self._is_watched and barriers == running.barriers:
            owners, site = np.full(len(touch.chosen.distinct), MANY, np.int16), line()
            self._check(running, touch, READ, owners, site, "multiplies")
            self._mark(running, touch, READ, owners, site)

    def _since_barrier(self, running: LaunchState) -> dict[str, _Marks]:
        if self._barriers != running.barriers:
            self._barriers, self._marks = running.barriers, {}
        return self._marks

    def _check(
        self,
        running: LaunchState,
        touch: ElementAccess,
        mode: str,
        owners: Array,
        site: Line,
        verb: str,
    ) -> None:
        marks, distinct = self._since_barrier(running), touch.chosen.distinct
        noun = running.lanes.noun
        for other in CONFLICTS[mode]:
            if other not in marks:
                continue
            others = marks[other].threads[touch.start :].take(distinct)
            clash = (others != 0) & ((others != owners) | (owners == MANY))
            if np.count_nonzero(clash):
                if site not in self._complaints:  # blaming searches, and repeats are folded anyway
                    earlier = marks[other].blame(touch.start + distinct[clash][0], owners[clash][0])
                    self._complaints[site] = (
                        f"{verb} {touch.describe(clash, distinct)}, which another {noun} {other} "
                        f"at {Site(*earlier)}, with no barrier between",
                        Party("races with", f"another {noun} {other} it", Site(*earlier)),
                    )
                what, party = self._complaints[site]
                running.report(Kind.MISSING_BARRIER, what, other=party)
                break
        if mode is WRITE and len(distinct) < touch.chosen.count:
            self.check_one_writer(running, touch)

    def _mark(
        self, running: LaunchState, touch: ElementAccess, mode: str, owners: Array, site: Line
    ) -> None:
        marks, distinct = self._since_barrier(running), touch.chosen.distinct
        if mode in marks:
            threads = marks[mode].threads[touch.start :]
            before = threads.take(distinct)
            threads[distinct] = np.where((before == 0) | (before == owners), owners, MANY)
        else:
            marks[mode] = _Marks(self.size)
            marks[mode].threads[touch.start :][distinct] = owners
        marks[mode].accesses.append((touch, owners, site))
