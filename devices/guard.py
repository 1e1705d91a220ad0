"""Scratch memory: XDNN's `ctx_guard` over a context's two stack arenas."""

from pathlib import Path
from types import TracebackType
from typing import Protocol, Self, SupportsIndex

from xpusim.devices.checks.pointers import Null
from xpusim.devices.context_memory import ContextMemory
from xpusim.devices.streams import Stream
from xpusim.memory.allocation import Allocation, Ending
from xpusim.memory.allocators import Wanted
from xpusim.memory.buffer import Buffer, as_shape
from xpusim.memory.dtypes import DTypeLike, as_dtype
from xpusim.memory.errors import PreconditionNotMet
from xpusim.memory.origins import user_site
from xpusim.sim.trace import GuardExit


class _Guarded(Protocol):
    """A context, as far as its guards need it."""

    memory: ContextMemory
    current_stream: Stream
    operator: str | None


def release_scratch(ctx: _Guarded, allocation: Allocation, ending: Ending = "guard") -> None:
    device, stream = ctx.memory.device, ctx.current_stream
    if device.log.release(allocation, user_site(), ending, stream.name):
        device.streams.host_wait([stream], device.number, by_allocator=True)
    device.system.host_buffers.lapsed(allocation, "is released by its guard")


class Guard:
    """A scope for scratch memory.

    On exit it releases all that was taken since it was entered, even through an outer guard.
    Counts are in elements. A request that cannot be met gives None, as XDNN's gives null, and
    `shortage` then says why.
    """

    def __init__(self, ctx: _Guarded) -> None:
        self._ctx, self._memory = ctx, ctx.memory
        self._depth: int | None = None
        self._taken: set[Allocation] = set()
        self._outer_null: Null | None = None
        self.shortage = ""

    def __enter__(self) -> Self:
        if self._depth is not None:
            raise PreconditionNotMet("This guard is already entered; nest a new `ctx.guard()`.")
        self._depth, self._outer_null = len(self._memory.scratch), self._memory.null
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        assert self._depth is not None
        memory, device = self._memory, self._memory.device
        device.log.release_dropped()
        while len(memory.scratch) > self._depth:
            last = memory.scratch.pop()
            release_scratch(self._ctx, last, "guard" if last in self._taken else "inner guard")
        if self._taken:
            site = None if self._ctx.operator else user_site()
            owner = self._ctx.operator or (f"{Path(site.file).name}:{site.line}" if site else "")
            device.log.record(GuardExit(owner, tuple(sorted(each.number for each in self._taken))))
        self._depth, self._taken = None, set()
        null, memory.null = memory.null, self._outer_null
        if null and null is not self._outer_null:
            null.explain(device.checks, error)

    def alloc(
        self, count: SupportsIndex, dtype: DTypeLike, name: str | None = None
    ) -> Buffer | None:
        """Scratch in global memory."""
        return self._take("alloc", count, dtype, name, "gm")

    def alloc_l3(
        self, count: SupportsIndex, dtype: DTypeLike, name: str | None = None
    ) -> Buffer | None:
        """Scratch in L3. A CPU serves it from the heap."""
        wanted: Wanted = "gm" if self._memory.device.is_cpu else "l3"
        return self._take("alloc_l3", count, dtype, name, wanted)

    def alloc_l3_or_gm(
        self, count: SupportsIndex, dtype: DTypeLike, name: str | None = None
    ) -> Buffer | None:
        """Scratch in L3 if all of it fits, else in global memory, which is recorded as a spill."""
        return self._take("alloc_l3_or_gm", count, dtype, name, "l3_or_gm")

    def _take(
        self, call: str, count: SupportsIndex, dtype: DTypeLike, name: str | None, wanted: Wanted
    ) -> Buffer | None:
        if self._depth is None:
            raise PreconditionNotMet("A guard allocates only inside `with ctx.guard() as guard:`.")
        memory, element = self._memory, as_dtype(dtype)
        nbytes = as_shape([count])[0] * element.itemsize
        name = memory.device.name_buffer(name, "scratch")
        allocation = memory.allocate(nbytes, name, "scratch", wanted)
        if allocation is None:
            self.shortage = memory.explain_shortage(nbytes, name, wanted)
            memory.give_null(call, nbytes, name)
            return None
        memory.scratch.append(allocation)
        memory.has_had_scratch = True
        self._taken.add(allocation)
        return memory.pointer(allocation, element)
