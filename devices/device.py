"""Virtual devices, and the system that owns them and their one trace."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import count
from typing import Any, Literal, TypeAlias

from xpusim.configs import DeviceSpec, SystemSpec, load_system
from xpusim.devices.checks.collector import Checks, Mode
from xpusim.devices.checks.host_buffers import HostBuffers
from xpusim.devices.checks.races import Races
from xpusim.devices.checks.verdicts import Verdicts
from xpusim.devices.log import EventLog
from xpusim.devices.request import Request
from xpusim.devices.streams import Event, Stream, Streams
from xpusim.memory.allocation import Allocation
from xpusim.memory.allocators import Arena, BestFit, Unlimited
from xpusim.memory.dtypes import DType
from xpusim.memory.errors import InvalidArgument
from xpusim.memory.findings import Finding
from xpusim.sim.machine import describe
from xpusim.sim.memories import HOST_PREFIX, Memories, host_of
from xpusim.sim.trace import Alloc, DeviceInfo, NewContext, Trace, TraceEvent

Precision: TypeAlias = Literal["native", "float32"]

_SHAPE_TENSOR_BYTES = 1024


class System:
    """One host with its devices, their streams, their sanitizer and their log of events.

    With `values=False` it estimates: buffers have shape, type and address, but no storage. At
    `precision="float32"` nothing is quantised, though the cost is still the device's own. In an
    `unlimited` one, global memory never runs out.
    """

    def __init__(
        self,
        *,
        values: bool = True,
        checks: Mode = "raise",
        precision: Precision = "native",
        unlimited: bool = False,
    ) -> None:
        if precision not in ("native", "float32"):
            raise InvalidArgument(f"precision must be 'native' or 'float32', not {precision!r}.")
        self.values, self.precision, self.unlimited = values, precision, unlimited
        self.log = EventLog()
        self.streams = Streams(self.log)
        self.checks = Checks(checks)
        self.races, self.host_buffers = Races(self.checks), HostBuffers(self.checks)
        self.verdicts = Verdicts(self.checks)
        self.devices: list[Device] = []
        self.host: Device | None = None
        # The links between its cards, once anything has needed them.
        self.spec: SystemSpec | None = None
        # Whether that spec is only the usual one, which grows with the cards that are used.
        self.is_implied = False
        # A context for each of the spec's cards, and the collectives that wait for their peers.
        self.cards: Sequence[Any] = ()
        self.exchange: object = None
        self.user_calls = 0
        # While an operator is being recorded, its launches as they were asked for, by number.
        self.requests: dict[int, Request] | None = None

    def add(self, spec: DeviceSpec, *, is_host: bool = False) -> "Device":
        self.devices.append(Device(self, len(self.devices), spec, is_host))
        return self.devices[-1]

    def with_room_for(self, cards: int) -> SystemSpec:
        """Its spec, or where it was given none, its first card's usual system for so many."""
        if self.spec is None or (self.is_implied and self.spec.cards < cards):
            card = self.devices[0].spec
            node = load_system(card).cards_per_node
            whole_nodes = cards if cards <= node else -(-cards // node) * node
            self.spec, self.is_implied = load_system(card, whole_nodes), True
        return self.spec

    def trace(self) -> Trace:
        """All that has happened since the last reset."""
        return self.trace_of(self.log.events[:], self.log.resident, self.checks.findings)

    def trace_of(
        self,
        events: Sequence[TraceEvent],
        resident: Sequence[NewContext | Alloc],
        findings: Iterable[Finding],
    ) -> Trace:
        return Trace(
            devices=tuple(DeviceInfo(each.spec, each is self.host) for each in self.devices),
            events=events,
            resident=resident,
            usage={k: v for each in self.devices for k, v in each.memories.usage().items()},
            findings=[replace(each) for each in findings],
            checked=self.checks.enabled,
            precision=self.precision,
            system=self.spec,
        )

    def reset_trace(self) -> None:
        self.log.reset()
        for space in (space for each in self.devices for space in each.memories.spaces):
            space.peak_bytes, space.peak_fragmentation = space.used_bytes, space.fragmentation


class Device:
    """A card or a CPU in a system. The contexts on it share its memory."""

    def __init__(self, system: System, number: int, spec: DeviceSpec, is_host: bool) -> None:
        self.system, self.number, self.spec = system, number, spec
        self.values, self.precision = system.values, system.precision
        self.log, self.streams, self.checks = system.log, system.streams, system.checks
        # Its place among the system's cards.
        self.rank = 0 if is_host else number - (system.host is not None)
        self.is_cpu = spec.kind == "cpu"
        self.machine = describe(spec, HOST_PREFIX * is_host)
        self.memories = Memories(number, spec, is_host)
        self.gm, self.l3 = self.memories.gm, self.memories.l3
        self.faults = self.checks.faults_of(0 if is_host else number, spec.kind)
        self.stream_numbers = count()
        self.allocation_requests = 0
        self.failed_allocations = 0
        # Whether a request for memory has been given None, and nothing has been launched since.
        self.idle_since_null = False
        self._failing_request: int | None = None

    @property
    def host(self) -> "Device":
        """The CPU that the system's cards are plugged into; a CPU is its own host."""
        system = self.system
        if self.is_cpu:
            return self
        if system.host is None:
            system.host = system.add(host_of(system.devices[0].spec), is_host=True)
        return system.host

    def allocator(self, l3: Arena | None) -> BestFit:
        """The policy of a new context with this part of L3."""
        return Unlimited(self.gm, l3) if self.system.unlimited else self.memories.allocator(l3)

    def computes(self, dtype: DType, nbytes: int) -> bool:
        """An estimate still computes small integer tensors, since shapes may depend on them."""
        return self.values or (nbytes <= _SHAPE_TENSOR_BYTES and not dtype.is_float)

    def is_peer_of(self, other: "Device") -> bool:
        """Whether both are cards of one kind in one system, which links can therefore join."""
        first = self.system.devices[0].spec.name
        alike = self.spec.name == other.spec.name == first
        return alike and self.system is other.system and not self.is_cpu

    def owns(self, allocation: Allocation) -> bool:
        root = allocation.grant.space.root
        return root is self.gm or root is self.l3

    def name_buffer(self, name: str | None, kind: str) -> str:
        """Count a request for memory, and name it if its caller has not."""
        self.allocation_requests += 1
        return name or f"{kind}{self.allocation_requests}"

    def fail_allocation(self, nth: int) -> None:
        """Make the nth request for memory from now fail, counting from 1."""
        self._failing_request = self.allocation_requests + nth

    def made_to_fail(self) -> bool:
        return self.allocation_requests == self._failing_request

    def wait(self, targets: Iterable[Event | Stream]) -> None:
        """Block the host; this is where a fault in the work waited for surfaces."""
        self.checks.settle()
        self.streams.host_wait(targets, self.number)
        if not self.system.unlimited:  # an operator that is only being recorded must go on
            self.faults.surface(self.streams.host.clock)
