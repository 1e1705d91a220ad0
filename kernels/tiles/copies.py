"""Asynchronous copies between on-chip memory and global memory or L3."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from xpusim.devices import InvalidArgument
from xpusim.kernels.tiles.access import as_pointers, as_whole_tile, check_finite, record
from xpusim.kernels.tiles.memories import ElementAccess
from xpusim.kernels.tiles.on_chip import OnChipMemory
from xpusim.kernels.tiles.patterns import ActiveElements
from xpusim.kernels.tiles.pointers import Pointers
from xpusim.kernels.tiles.running import LaunchState, current, line
from xpusim.kernels.tiles.values import Operand
from xpusim.memory.findings import Kind
from xpusim.memory.origins import Site
from xpusim.numerics.arrays import Array
from xpusim.sim.programs import AccessKind, CopyWait


@dataclass(eq=False, repr=False)
class Copy:
    """A copy in flight. Its values land only when it is waited for."""

    source: ElementAccess
    target: ElementAccess
    values: Array | None
    site: Site
    number: int

    def wait(self) -> None:
        running = current()
        if self in running.in_flight:
            running.step(CopyWait(running.copies_issued - self.number))
            self.land(running)

    def land(self, running: LaunchState) -> None:
        """Each thread has waited for its own part alone, so others still need a barrier."""
        del running.in_flight[self], self.target.memory.arriving[self]
        del self.source.memory.leaving[self]
        self.target.write(self.values)
        for touch, access_kind in (
            (self.target, AccessKind.COPY_OUT),
            (self.source, AccessKind.COPY_IN),
        ):
            if touch.chosen.count:
                touch.memory.landed(running, touch, access_kind, self.site)

    def abandon(self, running: LaunchState) -> None:
        """The program has ended, and the next one will reuse its on-chip memory."""
        memory = self.target.memory
        if memory.allocation and self.target.chosen.count:
            what = f"ends without waiting for its copy to '{memory.name}'"
            running.report(Kind.COPY_NOT_AWAITED, what, memory.allocation, self.site)
        self.land(running)


def copy(destination: Pointers, source: Pointers, mask: Any = None, other: Operand = 0) -> Copy:
    """Start a copy into or out of on-chip memory. On the way in, masked-out lanes get `other`."""
    running, site = current(), line()
    destination, source = as_pointers(destination), as_pointers(source)
    inward = isinstance(destination.memory, OnChipMemory)
    if inward == isinstance(source.memory, OnChipMemory):
        raise InvalidArgument(
            "A copy goes between on-chip memory and a kernel's argument; else load and store."
        )
    if destination.dtype is not source.dtype:
        raise InvalidArgument(
            f"A copy converts nothing, but goes from {source.dtype} to {destination.dtype}."
        )
    origin = source.touch(running, mask, AccessKind.COPY_IN)
    target = destination.touch(running, None if inward else mask, AccessKind.COPY_OUT)
    if origin.chosen.shape != target.chosen.shape:
        raise InvalidArgument(
            f"A copy's source, {list(origin.chosen.shape)}, and its destination, "
            f"{list(target.chosen.shape)}, must have one shape."
        )
    near, far = (target, origin) if inward else (origin, target)
    if running.checking:
        _check_alignment(running, near, far)
    record(running, origin, AccessKind.COPY_IN, site)
    record(running, target, AccessKind.COPY_OUT, site)
    values = as_whole_tile(origin.chosen, origin.read(), other, source.dtype)
    if values is not None:
        values = values.reshape(-1)[target.chosen.positions]
    check_finite(running, target, values)
    started = Copy(origin, target, values, Site(*site), running.copies_issued)
    running.copies_issued += 1
    running.in_flight[started] = None
    source.memory.leaving[started], destination.memory.arriving[started] = origin, target
    return started


def fence() -> None:
    """Wait for every copy that this program has started."""
    running = current()
    running.step(CopyWait(0))
    for each in list(running.in_flight):
        each.land(running)


def _check_alignment(running: LaunchState, near: ElementAccess, far: ElementAccess) -> None:
    """Each contiguous piece must start aligned: on chip, and for a GPU in global memory too."""
    alignment, itemsize = running.lanes.copy_alignment, near.memory.dtype.itemsize
    for side, touch in enumerate((near, far) if running.lanes.is_gpu else (near,)):
        excess = (touch.memory.address + touch.start * itemsize) % alignment
        key = ("alignment", far.chosen, side, excess, itemsize)
        if key not in near.chosen.derived:
            offsets = _piece_starts(near.chosen, far.chosen)[side]
            near.chosen.derived[key] = offsets[(offsets * itemsize + excess) % alignment != 0][:1]
        for offset in near.chosen.derived[key].tolist():
            running.report(
                Kind.MISALIGNED,
                f"copies a piece from element {touch.memory.element(touch.start + offset)} "
                f"of '{touch.memory.name}', {(offset * itemsize + excess) % alignment} bytes past "
                f"a multiple of {alignment}",
                touch.memory.allocation,
            )
            return


def _piece_starts(near: ActiveElements, far: ActiveElements) -> tuple[Array, Array]:
    _, in_near, in_far = np.intersect1d(near.positions, far.positions, True, return_indices=True)
    a, b = near.offsets[in_near], far.offsets[in_far]
    starts = (np.diff(a, prepend=-2) != 1) | (np.diff(b, prepend=-2) != 1)
    return a[starts], b[starts]
