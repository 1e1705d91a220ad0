"""Shared and local memory: their capacities, and the barriers that shared memory needs."""

from math import prod

import numpy as np

from xpusim.configs.units import format_size
from xpusim.devices import InvalidArgument
from xpusim.kernels.tiles.lanes import MANY
from xpusim.kernels.tiles.memories import VERBS, Memory, Touch
from xpusim.kernels.tiles.running import Running, line
from xpusim.kernels.tiles.values import require_size
from xpusim.memory.allocation import poison
from xpusim.memory.dtypes import Array, DType, Shape
from xpusim.memory.findings import Kind
from xpusim.memory.sites import Site
from xpusim.memory.space import round_up
from xpusim.sim.programs import Way

_ALIGNMENT = 64


class OnChipMemory(Memory):
    """It lasts for one program. A local buffer has a row for each core, `pitch` elements apart."""

    def __init__(
        self, running: Running, shape: Shape, dtype: DType, name: str | None, is_local: bool
    ) -> None:
        lanes, kind = running.lanes, "local" if is_local else "shared"
        if is_local and not lanes.local_bytes:
            raise InvalidArgument(
                f"Only an XPU has local memory, which {running.ctx.spec.name} is not; use "
                "tiles.shared, or keep the values in a tile."
            )
        self.shape, self.dtype, self.is_local = require_size(shape), dtype, is_local
        self.name = name or f"{kind} buffer of line {line()[1]}"
        self.nbytes = round_up(prod(shape) * dtype.itemsize, _ALIGNMENT if is_local else 16)
        # A gap between cores keeps a copy from running on from one's memory into the next's.
        self.pitch = (self.nbytes + _ALIGNMENT) // dtype.itemsize
        self.size = lanes.threads * self.pitch if is_local else prod(shape)
        self.address = 0
        used = self.nbytes + sum(m.nbytes for m in running.on_chip if m.is_local == is_local)
        capacity = lanes.local_bytes if is_local else lanes.shared_bytes
        if used > capacity:
            running.report(
                Kind.ON_CHIP_OVERFLOW,
                f"holds {format_size(used)} of {kind} memory{' in each core' * is_local} with "
                f"'{self.name}', but {running.ctx.spec.name} has {format_size(capacity)}",
            )
        running.most_on_chip = max(running.most_on_chip, used * (lanes.threads if is_local else 1))
        running.on_chip.append(self)
        has_values = running.ctx.device.values or not dtype.is_float
        self.flat = poison(self.size * dtype.itemsize).view(dtype.numpy) if has_values else None
        self.unwritten = np.ones(self.size, bool) if running.checking else None
        self._is_watched = running.checking and not is_local and lanes.threads > 1
        self.barriers = 0
        # By element: the thread that has written it, and read it, since the last barrier.
        self._marks: dict[bool, Array] = {}
        self._atomic: Array | None = None
        self._sites: dict[bool, list[tuple[Touch, tuple[str, int]]]] = {False: [], True: []}

    def element(self, index: int) -> str:
        core, within = divmod(index, self.pitch) if self.is_local else (0, index)
        if not 0 <= within < prod(self.shape):
            return f"{index:,}"
        return str([core] * self.is_local + [int(i) for i in np.unravel_index(within, self.shape)])

    def forget_values(self) -> None:
        self.flat = None

    def charge(self, running: Running, touch: Touch, way: Way, site: tuple[str, int]) -> None:
        if not way.is_copy:
            itemsize = self.dtype.itemsize
            banks = running.lanes.banks(
                touch.chosen, itemsize, touch.start * itemsize, way is Way.ATOMIC
            )
            running.step(banks, site)

    def barrier(self) -> None:
        self.barriers += 1
        self._marks, self._atomic, self._sites = {}, None, {False: [], True: []}

    def check(self, running: Running, touch: Touch, way: Way, site: tuple[str, int]) -> None:
        if self._is_watched:
            owners = running.lanes.owners(touch.chosen)
            self._check(running, touch, way, owners, site, VERBS[way])
            if not way.is_copy:
                self._mark(touch, way, owners, site)

    def landed(self, running: Running, touch: Touch, way: Way, site: tuple[str, int]) -> None:
        """A copy ends. Barriers that were passed while it was in flight did not cover it."""
        if self._is_watched:
            self._mark(touch, way, running.lanes.owners(touch.chosen), site)

    def read_by_all(self, running: Running, touch: Touch, barriers: int) -> None:
        """Every thread of a `dot` reads all of its operands, unless they left before a barrier."""
        if self._is_watched and barriers == self.barriers:
            owners = np.full(len(touch.chosen.distinct), MANY, np.int16)
            self._check(running, touch, Way.LOAD, owners, line(), "multiplies")
            self._mark(touch, Way.LOAD, owners, line())

    def _check(
        self,
        running: Running,
        touch: Touch,
        way: Way,
        owners: Array,
        site: tuple[str, int],
        verb: str,
    ) -> None:
        elements, writes, noun = touch.chosen.distinct + touch.start, way.writes, running.lanes.noun
        for wrote in (True, False) if writes else (True,):
            if wrote not in self._marks:
                continue
            others = self._marks[wrote][elements]
            clash = (others != 0) & ((others != owners) | (owners == MANY))
            if wrote and way is Way.ATOMIC and self._atomic is not None:
                clash &= ~self._atomic[elements]
            if clash.any():
                element = int(elements[clash][0])
                earlier = next(
                    at
                    for each, at in reversed(self._sites[wrote])
                    if element - each.start in each.chosen.distinct
                )
                running.report(
                    Kind.MISSING_BARRIER,
                    f"{verb} {touch.describe(clash, touch.chosen.distinct)}, which another {noun} "
                    f"{'wrote' if wrote else 'read'} at {Site(*earlier)}, with no barrier between",
                    site=Site(*site),
                )
                break
        if writes and way is not Way.ATOMIC and (shared := owners == MANY).any():
            what = touch.describe(shared, touch.chosen.distinct)
            running.report(
                Kind.WRITE_WRITE_RACE, f"has several {noun}s write {what} at once", site=Site(*site)
            )

    def _mark(self, touch: Touch, way: Way, owners: Array, site: tuple[str, int]) -> None:
        elements, writes = touch.chosen.distinct + touch.start, way.writes
        if way is Way.ATOMIC and self._atomic is None:
            self._atomic = np.zeros(self.size, bool)
        if writes not in self._marks:
            self._marks[writes] = np.zeros(self.size, np.int16)
        marks = self._marks[writes]
        before = marks[elements]
        if writes and self._atomic is not None:
            self._atomic[elements] = way is Way.ATOMIC
        marks[elements] = np.where((before == 0) | (before == owners), owners, MANY)
        self._sites[writes].append((touch, site))
