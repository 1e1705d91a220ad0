"""A context's tensors and raw buffers: placing them and freeing them."""

from collections.abc import Iterator
from enum import IntEnum
from math import prod
from typing import TYPE_CHECKING, NamedTuple

from xpusim.devices.checks.contents import image_of
from xpusim.devices.checks.pointers import may_free
from xpusim.devices.status import Status
from xpusim.memory.allocation import Allocation, Ending
from xpusim.memory.buffer import Buffer, StorageRef
from xpusim.memory.dtypes import DType
from xpusim.memory.errors import InvalidArgument, ResourceExhausted
from xpusim.memory.findings import Kind
from xpusim.memory.layouts import Layout, MemoryDesc
from xpusim.memory.sites import user_site
from xpusim.memory.space import AddressSpace
from xpusim.memory.tensor import Tensor
from xpusim.numerics.arrays import Shape

if TYPE_CHECKING:
    from xpusim.devices.context import Context


class Place(NamedTuple):
    """What a plan says of one tensor: its name, and its offset in L3 if it goes there."""

    name: str | None = None
    l3_offset: int | None = None


_ANYWHERE = Place()


class Allocator:
    def __init__(self, ctx: "Context", l3: AddressSpace | None, out_of_memory: IntEnum) -> None:
        self._ctx = ctx
        self._device = ctx.device
        self._spaces = {"gm": ctx.device.gm} | ({"l3": l3} if l3 else {})
        self._out_of_memory = out_of_memory
        # The places of the next tensors to be asked for.
        self.plan: Iterator[Place] = iter(())

    def tensor(
        self,
        shape: Shape,
        dtype: DType,
        form: Layout | MemoryDesc | None,
        name: str | None,
        level: str,
    ) -> Tensor:
        device, space = self._device, self._spaces.get(level.lower())
        if space is None:
            raise InvalidArgument(
                f"{device.spec.name} places tensors in {' or '.join(self._spaces)}, not '{level}'."
            )
        nbytes = prod(form.stored_shape if isinstance(form, MemoryDesc) else shape) * dtype.itemsize
        place = next(self.plan, _ANYWHERE)
        name = device.name_buffer(place.name or name, "tensor")
        allocation = None
        if not device.made_to_fail():
            allocation = self._in_l3(place, nbytes, name) or device.allocate(
                space, nbytes, name, "tensor"
            )
        if allocation is None:
            device.failed_allocations += 1
            raise ResourceExhausted(self._shortage(space, nbytes, name))
        on_drop = self._drop_on_host if device.spec.kind == "cpu" else device.trace.drop
        tensor = Tensor(
            shape, dtype, Buffer(StorageRef(allocation, self._ctx, on_drop), dtype), form
        )
        if form is not None and device.checks.enabled:
            region = tensor.region()
            allocation.shadow.declared = image_of(region.layout, region.shape)
        return tensor

    def malloc(self, count: int, dtype: DType, name: str | None) -> Buffer | None:
        device, nbytes = self._device, count * dtype.itemsize
        name = device.name_buffer(name, "buffer")
        allocation = (
            None if device.made_to_fail() else device.allocate(device.gm, nbytes, name, "raw")
        )
        if allocation is None:
            self._shortage(device.gm, nbytes, name)
            self._ctx.null = device.null("malloc", nbytes, name)
            return None
        message = f"'{name}' ({nbytes:,} bytes) is never freed."
        device.checks.suspect(allocation, Kind.LEAK, message, allocation)
        return Buffer(StorageRef(allocation, self._ctx, device.checks.abandon), dtype)

    def free(self, buffer: Buffer, ending: Ending = "free") -> None:
        device, allocation = self._device, buffer.allocation
        if may_free(device.checks, buffer, device.owns(allocation)):
            device.checks.withdraw(allocation)
            device.trace.release_dropped()
            device.trace.release(allocation, user_site(), ending)
            device.checks.host_buffers.freed(allocation)

    def _drop_on_host(self, allocation: Allocation) -> None:
        self._device.checks.host_buffers.lapsed(allocation, "loses its last reference")
        self._device.trace.drop(allocation)

    def _in_l3(self, place: Place, nbytes: int, name: str) -> Allocation | None:
        if place.l3_offset is None:
            return None
        l3 = self._spaces["l3"]
        self._device.trace.release_dropped()
        address = l3.base + place.l3_offset
        if not (nbytes and l3.allocate_at(address, nbytes, name)):
            return None  # a user's kernel has kept memory that it did not return
        return self._device.adopt(l3, address, nbytes, name, "tensor")

    def _shortage(self, space: AddressSpace, nbytes: int, name: str) -> str:
        shortage = space.explain_shortage(nbytes, name)
        self._ctx.last_error = Status(self._out_of_memory, "malloc", shortage)
        return shortage
