"""A virtual device: its memory and its trace, shared by the contexts on it."""

from typing import Literal

from xpusim.configs import CPUSpec, DeviceSpec, SpecError, XPUSpec, load_spec
from xpusim.configs.specs import AcceleratorSpec
from xpusim.devices.streams import Streams
from xpusim.memory.allocation import Allocation
from xpusim.memory.arena import ARENA_ALIGNMENT
from xpusim.memory.dtypes import DType
from xpusim.memory.sites import user_site
from xpusim.memory.space import AddressSpace
from xpusim.sim.machine import describe
from xpusim.sim.trace import Allocated, Trace

# Far enough apart that no level's addresses reach another's.
_L3_BASE, _GM_BASE, _HOST_BASE = 1 << 32, 1 << 47, 1 << 48
_SHAPE_TENSOR_BYTES = 1024


class Device:
    """With `values=False` it estimates: buffers have shape, type and address, but no storage."""

    def __init__(self, spec: DeviceSpec, *, values: bool = True, card: "Device | None" = None):
        self.spec = spec
        self.values = values
        self.card = card
        self.trace: Trace = card.trace if card else Trace()
        self.streams: Streams = card.streams if card else Streams(self.trace)
        self.machine = describe(spec, "host_" if card else "")
        base, gm = _HOST_BASE if card else _GM_BASE, spec.gm
        self.gm = AddressSpace(self.machine.main, base, gm.size, gm.alignment, gm.segment)
        self.l3: AddressSpace | None = None
        if isinstance(spec, XPUSpec):
            self.l3 = AddressSpace("l3", _L3_BASE, spec.l3.size, ARENA_ALIGNMENT)
        self._host: Device | None = None
        self._allocation_count = 0

    @property
    def host(self) -> "Device":
        """The CPU that this card is plugged into; a CPU is its own host."""
        if not isinstance(self.spec, AcceleratorSpec):
            return self
        if self._host is None:
            spec = load_spec(self.spec.host)
            if not isinstance(spec, CPUSpec):
                raise SpecError(f"{self.spec.name}: host: '{self.spec.host}' is not a CPU")
            self._host = Device(spec, values=self.values, card=self)
        return self._host

    def with_host(self) -> list["Device"]:
        """This device, and its host if anything has used that."""
        return [self, self._host] if self._host else [self]

    def computes(self, dtype: DType, nbytes: int) -> bool:
        """An estimate still computes small integer tensors, since shapes may depend on them."""
        return self.values or (nbytes <= _SHAPE_TENSOR_BYTES and not dtype.is_float)

    def owns(self, allocation: Allocation) -> bool:
        return allocation.space.root in (self.gm, self.l3)

    def name_buffer(self, name: str | None, kind: str) -> str:
        self._allocation_count += 1
        return name or f"{kind}{self._allocation_count}"

    def adopt(
        self,
        space: AddressSpace,
        address: int,
        nbytes: int,
        name: str,
        kind: Literal["tensor", "raw", "scratch"],
    ) -> Allocation:
        """Record a block that has just been taken from one of its spaces."""
        allocation = Allocation(name, space.root.name, space, address, nbytes, kind, user_site())
        self.trace.record(Allocated(allocation))
        return allocation

    def allocate(
        self, space: AddressSpace, nbytes: int, name: str, kind: Literal["tensor", "raw", "scratch"]
    ) -> Allocation | None:
        """A block of a space, or None where no hole holds it."""
        self.trace.release_dropped()
        # A context's L3 is shared with its arena, which grows from the bottom.
        from_top = space is not self.gm
        address = space.allocate(nbytes, name, from_top=from_top) if nbytes else space.base
        return None if address is None else self.adopt(space, address, nbytes, name, kind)
