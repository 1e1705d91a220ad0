"""Allocation policies, which decide where each request for memory goes.

A policy sees nothing but requests. So the same one serves a context while its program runs, and
`sim.placing` when a recorded trace is placed on another device.
"""

from collections.abc import Mapping
from itertools import count
from typing import Literal, NamedTuple, Protocol, TypeAlias

from xpusim.memory.space import AddressSpace, round_up

ARENA_ALIGNMENT = 64
# What ends a buffer's life: its last reference, a `free`, or its guard's exit.
Lifetime: TypeAlias = Literal["tensor", "raw", "scratch"]
Wanted: TypeAlias = Literal["gm", "l3", "l3_or_gm"]
# A step of a model, and the ordinal of a tensor that it asks for, or SCRATCH.
PlanKey: TypeAlias = tuple[int, int]
SCRATCH = -1
# A multiple of every device's segment, and larger than any buffer.
_UNLIMITED_STRIDE = 1 << 68


class Grant(NamedTuple):
    """An allocator's answer. For scratch that spilled, `l3_free_bytes` is the room there was.

    `footprint` is given where the block is more than the request, aligned.
    """

    space: AddressSpace
    address: int
    l3_free_bytes: int | None = None
    footprint: int | None = None


class Allocator(Protocol):
    """An allocation policy."""

    def allocate(self, nbytes: int, name: str, kind: Lifetime, wanted: Wanted) -> Grant | None:
        """None where there is no room."""

    def free(self, grant: Grant, nbytes: int, kind: Lifetime) -> bool:
        """Take memory back, and say whether the host must first wait for the current stream."""


class Arena:
    """A stack of blocks that grows upwards from the base of a space."""

    def __init__(self, space: AddressSpace) -> None:
        self.space = space
        self.top = space.base

    def push(self, nbytes: int, name: str) -> Grant | None:
        address = self.top if nbytes else self.space.base
        if nbytes and not self.space.allocate_at(address, nbytes, name):
            return None
        self.top += round_up(nbytes, self.space.alignment)
        return Grant(self.space, address)


def l3_arena(l3: AddressSpace, nbytes: int | None) -> Arena | None:
    """A context's own part of L3, by default all that is free. None where there is no room."""
    region = l3.reserve(l3_request(l3, nbytes), "context", ARENA_ALIGNMENT)
    return Arena(region) if region else None


def lent_arena(lender: Grant, offset: int, nbytes: int) -> Arena:
    """Part of a buffer, as an arena."""
    space = AddressSpace(lender.space.name, lender.address + offset, nbytes, ARENA_ALIGNMENT)
    space.root, space.is_lent = lender.space.root, True
    return Arena(space)


def l3_request(l3: AddressSpace, nbytes: int | None) -> int:
    return (l3.largest_hole or l3.used_bytes) if nbytes is None else nbytes


class BestFit:
    """The policy of XDNN and Paddle: tensors take the smallest hole, and scratch is stacked.

    Scratch goes in the L3 arena, then in an arena of `gm_arena_bytes`, then in a hole.
    """

    def __init__(self, gm: AddressSpace, l3: Arena | None = None, gm_arena_bytes: int = 0) -> None:
        self.gm, self.l3 = gm, l3
        self._gm_arena_bytes = gm_arena_bytes
        self._gm_arena: Arena | None = None

    def allocate(self, nbytes: int, name: str, kind: Lifetime, wanted: Wanted) -> Grant | None:
        if wanted == "gm" or self.l3 is None:
            return None if wanted == "l3" else self._in_gm(nbytes, name, kind)
        if kind != "scratch":  # from the top, as the arena grows from the bottom
            return _best_fit(self.l3.space, nbytes, name, from_top=True)
        if (grant := self.l3.push(nbytes, name)) or wanted == "l3":
            return grant
        grant = self._in_gm(nbytes, name, kind)
        return grant and grant._replace(l3_free_bytes=self.l3.space.free_bytes)

    def free(self, grant: Grant, nbytes: int, kind: Lifetime) -> bool:
        if not nbytes:
            return False
        grant.space.free(grant.address)
        if kind != "scratch":
            return False
        for arena in (self.l3, self._gm_arena):
            if arena and arena.space is grant.space:
                # Contexts that share an arena may release out of order.
                arena.top = min(arena.top, grant.address)
                return False
        return self._gm_arena_bytes > 0  # XDNN waits before it frees what overflowed its arena

    def use(self, level: Literal["l3", "gm"], arena: Arena | None) -> None:
        """Take scratch from another arena from now on."""
        if level == "l3":
            self.l3 = arena or Arena(AddressSpace("l3", 0, 0, ARENA_ALIGNMENT))
        else:
            self._gm_arena = arena

    def _in_gm(self, nbytes: int, name: str, kind: Lifetime) -> Grant | None:
        if kind == "scratch":
            if self._gm_arena is None and 0 < nbytes <= self._gm_arena_bytes:
                space = self.gm.reserve(self._gm_arena_bytes, "guard arena", ARENA_ALIGNMENT)
                self._gm_arena = Arena(space) if space else None
            if self._gm_arena and (grant := self._gm_arena.push(nbytes, name)):
                return grant
        return _best_fit(self.gm, nbytes, name, from_top=False)


class PlannedL3(BestFit):
    """A model's policy: L3 follows `offsets`, and all else takes the smallest hole."""

    def __init__(self, gm: AddressSpace, l3: Arena | None, offsets: Mapping[PlanKey, int]) -> None:
        super().__init__(gm, l3)
        self._offsets = offsets
        self._step, self._tensors = -1, count()

    def next_step(self) -> None:
        self._step, self._tensors = self._step + 1, count()
        if self.l3:
            space, offset = self.l3.space, self._offsets.get((self._step, SCRATCH))
            self.l3.top = space.end if offset is None else space.base + offset

    def allocate(self, nbytes: int, name: str, kind: Lifetime, wanted: Wanted) -> Grant | None:
        if kind == "tensor" and self.l3:
            space, offset = self.l3.space, self._offsets.get((self._step, next(self._tensors)))
            # The place is taken only if a user's kernel has kept memory that it did not return.
            if (
                offset is not None
                and nbytes
                and space.allocate_at(space.base + offset, nbytes, name)
            ):
                return Grant(space, space.base + offset)
        return super().allocate(nbytes, name, kind, wanted)


class Unlimited(BestFit):
    """Global memory that never runs out, for a program whose places are yet to be decided."""

    def __init__(self, gm: AddressSpace, l3: Arena | None) -> None:
        super().__init__(gm, l3)
        self._addresses = count(_UNLIMITED_STRIDE, _UNLIMITED_STRIDE)

    def free(self, grant: Grant, nbytes: int, kind: Lifetime) -> bool:
        return grant.space is not self.gm and super().free(grant, nbytes, kind)

    def _in_gm(self, nbytes: int, name: str, kind: Lifetime) -> Grant | None:
        return Grant(self.gm, next(self._addresses))


def _best_fit(space: AddressSpace, nbytes: int, name: str, *, from_top: bool) -> Grant | None:
    address = space.allocate(nbytes, name, from_top=from_top) if nbytes else space.base
    return None if address is None else Grant(space, address)
