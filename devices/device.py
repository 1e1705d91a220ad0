"""A virtual device: its memory and its trace, shared by the contexts on it."""

from collections.abc import Iterable
from typing import Literal, TypeAlias

from xpusim.configs import CPUSpec, DeviceSpec, SpecError, XPUSpec, load_spec
from xpusim.configs.specs import AcceleratorSpec
from xpusim.devices.checks.collector import Checks, Mode
from xpusim.devices.checks.pointers import Null
from xpusim.devices.streams import Event, Stream, Streams
from xpusim.memory.allocation import Allocation
from xpusim.memory.arena import ARENA_ALIGNMENT
from xpusim.memory.dtypes import DType
from xpusim.memory.errors import InvalidArgument
from xpusim.memory.sites import user_site
from xpusim.memory.space import AddressSpace
from xpusim.sim.machine import describe
from xpusim.sim.trace import Trace

Precision: TypeAlias = Literal["native", "float32"]

# Far enough apart that no level's addresses reach another's.
_L3_BASE, _GM_BASE, _HOST_BASE = 1 << 32, 1 << 47, 1 << 48
_SHAPE_TENSOR_BYTES = 1024


class Device:
    """With `values=False` it estimates: buffers have shape, type and address, but no storage.

    At `precision="float32"` nothing is quantised, though the cost is still the device's own.
    """

    def __init__(
        self,
        spec: DeviceSpec,
        *,
        values: bool = True,
        checks: Mode = "raise",
        precision: Precision = "native",
        card: "Device | None" = None,
    ) -> None:
        if precision not in ("native", "float32"):
            raise InvalidArgument(f"precision must be 'native' or 'float32', not {precision!r}.")
        self.spec = spec
        self.values = values
        self.precision = precision
        self.trace: Trace = card.trace if card else Trace()
        self.streams: Streams = card.streams if card else Streams(self.trace)
        self.checks: Checks = card.checks if card else Checks(checks, spec.kind)
        self.machine = describe(spec, "host_" if card else "")
        base, gm = _HOST_BASE if card else _GM_BASE, spec.gm
        self.gm = AddressSpace(self.machine.main, base, gm.size, gm.alignment, gm.segment)
        self.l3: AddressSpace | None = None
        if isinstance(spec, XPUSpec):
            self.l3 = AddressSpace("l3", _L3_BASE, spec.l3.size, ARENA_ALIGNMENT)
        self._host: Device | None = None
        self.allocation_requests = 0
        self.failed_allocations = 0
        # Whether a request for memory has been given None, and nothing has been launched since.
        self.idle_since_null = False
        self._failing_request: int | None = None

    @property
    def host(self) -> "Device":
        """The CPU that this card is plugged into; a CPU is its own host."""
        if not isinstance(self.spec, AcceleratorSpec):
            return self
        if self._host is None:
            spec = load_spec(self.spec.host.cpu)
            if not isinstance(spec, CPUSpec):
                raise SpecError(f"{self.spec.name}: host.cpu: '{self.spec.host.cpu}' is not a CPU")
            self._host = Device(spec, values=self.values, precision=self.precision, card=self)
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
        """Count a request for memory, and name it if its caller has not."""
        self.allocation_requests += 1
        return name or f"{kind}{self.allocation_requests}"

    def fail_allocation(self, nth: int) -> None:
        """Make the nth request for memory from now fail, counting from 1."""
        self._failing_request = self.allocation_requests + nth

    def made_to_fail(self) -> bool:
        return self.allocation_requests == self._failing_request

    def null(self, call: str, nbytes: int, name: str) -> Null:
        self.failed_allocations += 1
        self.idle_since_null = True
        return Null(call, Allocation(name, "", self.gm, 0, nbytes, "raw", user_site()))

    def wait(self, targets: Iterable[Event | Stream]) -> None:
        """Block the host; this is where a fault in the work waited for surfaces."""
        self.checks.settle()
        self.streams.host_wait(targets, self.spec.launch.wait)
        self.checks.faults.surface(self.streams.host.clock)

    def reset_trace(self) -> None:
        self.trace.reset()
        for device in self.with_host():
            for space in filter(None, (device.gm, device.l3)):
                space.peak_bytes, space.peak_fragmentation = space.used_bytes, space.fragmentation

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
        self.trace.allocated(allocation)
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
