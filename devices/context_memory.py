"""A context's memory: asking its allocator for buffers, recording them and freeing them."""

from dataclasses import replace
from enum import IntEnum
from math import prod
from typing import Literal, NamedTuple

from xpusim.devices.checks.contents import image_of
from xpusim.devices.checks.pointers import Null, may_free
from xpusim.devices.device import Device
from xpusim.devices.status import Status
from xpusim.memory.allocation import Allocation, Ending
from xpusim.memory.allocators import Allocator, Arena, BestFit, Grant, Lifetime, Wanted, lent_arena
from xpusim.memory.buffer import Buffer, Owner, Region, StorageRef
from xpusim.memory.dtypes import DType
from xpusim.memory.errors import InvalidArgument, ResourceExhausted
from xpusim.memory.findings import Kind
from xpusim.memory.layouts import Layout, MemoryDesc
from xpusim.memory.origins import current_origin, user_site
from xpusim.memory.tensor import Tensor
from xpusim.numerics.arrays import Shape
from xpusim.sim.memories import block_of
from xpusim.sim.trace import Alloc, Workspace


class L3Share(NamedTuple):
    """A context's part of L3, with the size that it asked for or the context that it shares."""

    arena: Arena | None = None
    asked_bytes: int | None = None
    shares: int | None = None


class ContextMemory:
    """The memory of one context. Its `allocator` is the policy that places each buffer."""

    def __init__(self, owner: Owner, device: Device, l3: L3Share, out_of_memory: IntEnum) -> None:
        self.device, self.l3 = device, l3.arena
        self.context = device.log.open_context(device.number, l3.asked_bytes, l3.shares)
        self.allocator: Allocator = device.allocator(l3.arena)
        # What its guards hold, in the order in which they took it.
        self.scratch: list[Allocation] = []
        self.has_had_scratch = False
        self.last_error: Status | None = None
        # The latest failed allocation whose None the program may still be holding.
        self.null: Null | None = None
        self._owner, self._out_of_memory = owner, out_of_memory
        self._on_drop = self._drop_on_host if device.is_cpu else device.log.drop

    def allocate(self, nbytes: int, name: str, kind: Lifetime, wanted: Wanted) -> Allocation | None:
        """None where there is no room."""
        device, log = self.device, self.device.log
        log.release_dropped()
        allocator = self.allocator
        grant = None if device.made_to_fail() else allocator.allocate(nbytes, name, kind, wanted)
        if grant is None:
            return None
        number, origin = log.next_buffer, log.shared(current_origin())
        block = log.shared(block_of(device.number, grant, nbytes))
        event = Alloc(number, self.context, name, nbytes, kind, wanted, origin, block)
        allocation = Allocation(number, name, grant, nbytes, kind, allocator, origin.site)
        log.allocated(event, allocation)
        return allocation

    def pointer(self, allocation: Allocation, dtype: DType) -> Buffer:
        """A pointer whose last reference frees nothing."""
        return Buffer(StorageRef(allocation, self._owner, None), dtype)

    def tensor(
        self,
        shape: Shape,
        dtype: DType,
        form: Layout | MemoryDesc | None,
        name: str | None,
        level: str,
    ) -> Tensor:
        device = self.device
        wanted = "gm" if level == "gm" else self._level(level)
        nbytes = dtype.nbytes(prod(form.stored_shape if isinstance(form, MemoryDesc) else shape))
        allocation = self.require(nbytes, device.name_buffer(name, "tensor"), "tensor", wanted)
        buffer = Buffer(StorageRef(allocation, self._owner, self._on_drop), dtype)
        tensor = Tensor(shape, dtype, buffer, form)
        if form is not None and device.checks.enabled:
            region = tensor.region()
            allocation.shadow.declared = image_of(region.layout, region.shape)
        return tensor

    def require(self, nbytes: int, name: str, kind: Lifetime, wanted: Wanted) -> Allocation:
        """As `allocate`, but it raises ResourceExhausted."""
        if allocation := self.allocate(nbytes, name, kind, wanted):
            return allocation
        self.device.failed_allocations += 1
        raise ResourceExhausted(self._fail(nbytes, name, wanted))

    def malloc(
        self,
        count: int,
        dtype: DType,
        name: str | None,
        wanted: Wanted = "gm",
        call: str = "malloc",
    ) -> Buffer | None:
        device, nbytes = self.device, count * dtype.itemsize
        name = device.name_buffer(name, "buffer")
        allocation = self.allocate(nbytes, name, "raw", wanted)
        if allocation is None:
            self._fail(nbytes, name, wanted)
            self.give_null(call, nbytes, name)
            return None
        message = f"'{name}' ({nbytes:,} bytes) is never freed."
        device.checks.suspect(allocation, Kind.LEAK, message, allocation)
        return Buffer(StorageRef(allocation, self._owner, device.checks.abandon), dtype)

    def free(self, buffer: Buffer, ending: Ending = "free") -> None:
        device, allocation = self.device, buffer.allocation
        if may_free(device.checks, buffer, device.owns(allocation)):
            device.checks.withdraw(allocation)
            device.log.release_dropped()
            device.log.release(allocation, user_site(), ending)
            device.system.host_buffers.freed(allocation)

    def lend(self, level: Literal["l3", "gm"], source: "Region | ContextMemory | None") -> None:
        """Give its guards a part of a buffer, or another context's L3, or take those away."""
        event, arena = Workspace(self.context, level), None
        if isinstance(source, ContextMemory):
            event, arena = replace(event, shares=source.context), source.l3
        elif source:
            lender, offset = source.buffer.allocation, source.buffer.byte_offset
            event = replace(event, buffer=lender.number, offset=offset, nbytes=source.span_bytes)
            arena = lent_arena(lender.grant, offset, source.span_bytes)
        assert isinstance(self.allocator, BestFit)
        self.allocator.use(level, arena)
        self.l3 = self.allocator.l3
        self.device.log.record(event)

    def give_null(self, call: str, nbytes: int, name: str) -> None:
        device = self.device
        device.failed_allocations += 1
        device.idle_since_null = True
        asked = Allocation(
            -1, name, Grant(device.gm, 0), nbytes, "raw", self.allocator, user_site()
        )
        self.null = Null(call, asked)

    def explain_shortage(self, nbytes: int, name: str, wanted: Wanted) -> str:
        space = self.device.gm if wanted != "l3" else self.l3 and self.l3.space
        return space.explain_shortage(nbytes, name) if space else "There is no L3."

    def _level(self, level: str) -> Wanted:
        levels: tuple[Wanted, ...] = ("gm", "l3") if self.l3 else ("gm",)
        for each in levels:
            if each == level.lower():
                return each
        raise InvalidArgument(
            f"{self.device.spec.name} places tensors in {' or '.join(levels)}, not '{level}'."
        )

    def _fail(self, nbytes: int, name: str, wanted: Wanted) -> str:
        shortage = self.explain_shortage(nbytes, name, wanted)
        self.last_error = Status(self._out_of_memory, "malloc", shortage)
        return shortage

    def _drop_on_host(self, allocation: Allocation) -> None:
        self.device.system.host_buffers.lapsed(allocation, "loses its last reference")
        self.device.log.drop(allocation)
