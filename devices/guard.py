"""Scratch memory: XDNN's `ctx_guard` over a context's two stack arenas."""

from collections.abc import Container
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Self, SupportsIndex

from xpusim.devices.checks.pointers import Null
from xpusim.memory.allocation import Allocation
from xpusim.memory.arena import ARENA_ALIGNMENT, Arena
from xpusim.memory.buffer import Buffer, StorageRef, as_shape
from xpusim.memory.dtypes import DTypeLike, as_dtype
from xpusim.memory.errors import PreconditionNotMet
from xpusim.memory.sites import user_site
from xpusim.memory.space import AddressSpace
from xpusim.sim.trace import GuardExit, Spill

if TYPE_CHECKING:
    from xpusim.devices.context import Context


class Scratch:
    """A context's arenas, and the stack of what its guards have taken."""

    def __init__(self, ctx: "Context", l3: AddressSpace | None, gm_arena_bytes: int) -> None:
        self._ctx = ctx
        self.l3 = Arena(l3) if l3 else None
        self._gm: Arena | None = None
        self._gm_arena_bytes = gm_arena_bytes
        self.stack: list[tuple[Allocation, Arena | None]] = []

    def follow_plan(self, l3_offset: int | None) -> None:
        """Take L3 from this offset up, or none of it; and global memory from the allocator."""
        self._gm_arena_bytes = 0
        if self.l3 is not None:
            space = self.l3.space
            self.l3.restart(space.end if l3_offset is None else space.base + l3_offset)

    def take_l3(self, nbytes: int, name: str) -> Allocation | None:
        return self._push(self.l3, nbytes, name)

    def take_gm(self, nbytes: int, name: str) -> Allocation | None:
        device = self._ctx.device
        if self._gm is None and 0 < nbytes <= self._gm_arena_bytes:
            device.trace.release_dropped()
            space = device.gm.reserve(self._gm_arena_bytes, "guard arena", ARENA_ALIGNMENT)
            self._gm = Arena(space) if space else None
        allocation = self._push(self._gm, nbytes, name)
        if allocation is None:
            allocation = device.allocate(device.gm, nbytes, name, "scratch")
            if allocation is not None:
                self.stack.append((allocation, None))
        return allocation

    def pop_to(self, depth: int, own: Container[Allocation]) -> None:
        ctx, site = self._ctx, user_site()
        ctx.device.trace.release_dropped()
        while len(self.stack) > depth:
            allocation, arena = self.stack.pop()
            if arena is not None:
                arena.pop(allocation.address)
            elif self._gm_arena_bytes and allocation.nbytes:
                # XDNN frees what overflowed its arena only after waiting for the stream.
                ctx.device.streams.host_wait([ctx.current_stream], ctx.spec.launch.wait)
            ctx.device.trace.release(
                allocation, site, "guard" if allocation in own else "inner guard"
            )
            ctx.checks.host_buffers.lapsed(allocation, "is released by its guard")

    def _push(self, arena: Arena | None, nbytes: int, name: str) -> Allocation | None:
        if arena is None:
            return None
        self._ctx.device.trace.release_dropped()
        address = arena.push(nbytes, name) if nbytes else arena.space.base
        if address is None:
            return None
        allocation = self._ctx.device.adopt(arena.space, address, nbytes, name, "scratch")
        self.stack.append((allocation, arena if nbytes else None))
        return allocation


class Guard:
    """On exit it releases all that was taken since it was entered, even through an outer guard.

    Counts are in elements. A request that cannot be met gives None, as XDNN's gives null, and
    `shortage` then says why.
    """

    def __init__(self, ctx: "Context", scratch: Scratch) -> None:
        self._ctx = ctx
        self._scratch = scratch
        self._depth: int | None = None
        self._taken: set[Allocation] = set()
        self._outer_null: Null | None = None
        self.shortage = ""

    def __enter__(self) -> Self:
        if self._depth is not None:
            raise PreconditionNotMet("This guard is already entered; nest a new `ctx.guard()`.")
        self._depth, self._outer_null = len(self._scratch.stack), self._ctx.null
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        assert self._depth is not None
        self._scratch.pop_to(self._depth, self._taken)
        if self._taken:
            site = user_site()
            owner = self._ctx.operator or (f"{Path(site.file).name}:{site.line}" if site else "")
            self._ctx.device.trace.record(GuardExit(owner, self._taken))
        self._depth, self._taken = None, set()
        null, self._ctx.null = self._ctx.null, self._outer_null
        if null and null is not self._outer_null:
            null.explain(self._ctx.checks, error)

    def alloc(
        self, count: SupportsIndex, dtype: DTypeLike, name: str | None = None
    ) -> Buffer | None:
        """Scratch in global memory."""
        return self._take("alloc", count, dtype, name, l3=False, gm=True)

    def alloc_l3(
        self, count: SupportsIndex, dtype: DTypeLike, name: str | None = None
    ) -> Buffer | None:
        """Scratch in L3. A CPU serves it from the heap."""
        return self._take("alloc_l3", count, dtype, name, l3=True, gm=self._ctx.spec.kind == "cpu")

    def alloc_l3_or_gm(
        self, count: SupportsIndex, dtype: DTypeLike, name: str | None = None
    ) -> Buffer | None:
        """Scratch in L3 if all of it fits, else in global memory, which is recorded as a spill."""
        return self._take("alloc_l3_or_gm", count, dtype, name, l3=True, gm=True)

    def _take(
        self,
        call: str,
        count: SupportsIndex,
        dtype: DTypeLike,
        name: str | None,
        *,
        l3: bool,
        gm: bool,
    ) -> Buffer | None:
        if self._depth is None:
            raise PreconditionNotMet("A guard allocates only inside `with ctx.guard() as guard:`.")
        ctx, scratch, element = self._ctx, self._scratch, as_dtype(dtype)
        nbytes = as_shape([count])[0] * element.itemsize
        name = ctx.device.name_buffer(name, "scratch")
        possible = not ctx.device.made_to_fail()
        allocation = scratch.take_l3(nbytes, name) if l3 and possible else None
        if allocation is None and gm and possible:
            allocation = scratch.take_gm(nbytes, name)
            if allocation is not None and l3 and scratch.l3 is not None:
                free = scratch.l3.space.free_bytes
                ctx.device.trace.record(Spill(allocation, free, ctx.operator))
        if allocation is None:
            space = ctx.device.gm if gm else scratch.l3 and scratch.l3.space
            self.shortage = space.explain_shortage(nbytes, name) if space else "There is no L3."
            ctx.null = ctx.device.null(call, nbytes, name)
            return None
        self._taken.add(allocation)
        return Buffer(StorageRef(allocation, ctx, None), element)
