"""What every context can do: allocate, copy, submit launches and wait for them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from enum import IntEnum
from functools import cached_property, lru_cache
from types import TracebackType
from typing import ClassVar, Self, SupportsIndex

import numpy as np
from numpy.typing import ArrayLike

from xpusim.configs import DeviceSpec
from xpusim.devices import copies
from xpusim.devices.checks.collector import Checks
from xpusim.devices.checks.pointers import Null
from xpusim.devices.checks.values import difference
from xpusim.devices.context_memory import ContextMemory, L3Share
from xpusim.devices.device import Device
from xpusim.devices.guard import Guard
from xpusim.devices.launch import submit
from xpusim.devices.measurement import Measurement
from xpusim.devices.request import Compute, HostArray, Operand, Operands, Request, as_region
from xpusim.devices.status import Status, XPUError
from xpusim.devices.streams import Event, Stream
from xpusim.memory.buffer import Buffer, ShapeLike, as_shape
from xpusim.memory.dtypes import DTypeLike, as_dtype, bfloat16, float32
from xpusim.memory.errors import InvalidArgument, PreconditionNotMet
from xpusim.memory.findings import Kind
from xpusim.memory.layouts import LayoutLike, MemoryDesc, resolve_layout
from xpusim.memory.origins import GIVEN_ORIGIN, Origin, current_origin, user_site
from xpusim.memory.tensor import Tensor
from xpusim.numerics.arrays import Array
from xpusim.numerics.random import fill_random
from xpusim.sim.trace import Call, Note, Phase, Trace
from xpusim.sim.work import Work

# A long program enters the same few operators over and over.
_call = lru_cache(maxsize=1024)(Call)


class Context:
    """A handle on a device, with its own streams and scratch arenas.

    `cpu_fallback` lets an operator with no kernel for the device run on its host; operators named
    in `blacklist` always do. Used in a `with` block, it ends with `checks.finish()`.
    """

    kind: ClassVar[str]
    out_of_memory_code: ClassVar[IntEnum] = XPUError.NOCPUMEM

    def __init__(self, device: Device, l3: L3Share | None = None) -> None:
        if device.spec.kind != self.kind:
            raise InvalidArgument(f"{type(self).__name__} cannot drive {device.spec.name}.")
        self.device = device
        self.cpu_fallback = True
        self.blacklist: set[str] = set()
        self.operator: str | None = None
        self._in_built_in = False
        self._busy = device.streams.host.busy if device.is_cpu else set[Stream]()
        self.current_stream = self.stream()
        self.memory = ContextMemory(self, device, l3 or L3Share(), self.out_of_memory_code)
        self._phase: Phase = "compute"
        self._pins_memory = False
        self._index_bits: int = vars(device.spec).get("index_bits", 64)

    @property
    def spec(self) -> DeviceSpec:
        return self.device.spec

    @property
    def host(self) -> "Context":
        """A context on the CPU beside the device; a CPU context is its own."""
        return self

    @property
    def cards(self) -> "Sequence[Context]":
        """A context on each card of its system, by rank; without a system, only this one."""
        return [self]

    @cached_property
    def pinned_host(self) -> "Context":
        """As `host`, but its memory is pinned, so a copy reaches it without the host's help."""
        if self.host is self:
            return self
        pinned = type(self.host)(self.host.device)
        pinned._pins_memory = True
        return pinned

    @property
    def checks(self) -> Checks:
        return self.device.checks

    @property
    def last_error(self) -> Status | None:
        return self.memory.last_error

    @last_error.setter
    def last_error(self, status: Status | None) -> None:
        self.memory.last_error = status

    @property
    def null(self) -> Null | None:
        return self.memory.null

    # Memory

    def empty(
        self,
        shape: ShapeLike,
        dtype: DTypeLike = float32,
        layout: LayoutLike | MemoryDesc | None = None,
        *,
        name: str | None = None,
        level: str = "gm",
    ) -> Tensor:
        """A tensor whose memory has not been written. Raises ResourceExhausted if it cannot fit."""
        dims = as_shape(shape)
        form = layout if isinstance(layout, MemoryDesc) else resolve_layout(layout, dims)
        return self.memory.tensor(dims, as_dtype(dtype), form, name, level)

    def malloc(
        self, count: SupportsIndex, dtype: DTypeLike, name: str | None = None
    ) -> Buffer | None:
        """Allocate global memory until `free`. Without room, give None and set `last_error`."""
        return self.memory.malloc(as_shape([count])[0], as_dtype(dtype), name)

    def free(self, memory: Buffer | Tensor | None) -> None:
        """Release memory that came from `malloc`, or release a tensor's memory early."""
        if memory is not None:
            self.memory.free(as_region(memory).buffer)

    def move(self, tensor: Tensor, level: str) -> Tensor:
        """Move a tensor to `l3` or `gm` and return it. Earlier pointers and views go stale."""
        old = tensor.buffer
        if not tensor.is_contiguous or tensor.region().span_bytes < old.allocation.nbytes:
            raise InvalidArgument(f"{tensor!r} is a view; move the tensor that it was taken from.")
        if old.level != level.lower():
            moved = self.memory.tensor(
                tensor.shape, tensor.dtype, tensor.format, old.allocation.name, level
            )
            # The bytes move as they are, written or not, and so does what is known of them.
            with self.allow(Kind.UNINITIALIZED_READ, Kind.TYPE_MISMATCH, Kind.LAYOUT_MISMATCH):
                self.copy(moved, tensor)
            if old.allocation.live and old.byte_offset == 0:
                moved.buffer.allocation.shadow.contents = old.allocation.shadow.contents
            self.memory.free(old, "move")
            tensor.storage = moved.buffer
        return tensor

    def guard(self) -> Guard:
        """A scope for scratch memory: `with ctx.guard() as guard:`."""
        return Guard(self)

    # Copies

    def to_device(
        self,
        array: ArrayLike,
        layout: LayoutLike | None = None,
        *,
        name: str | None = None,
        level: str = "gm",
    ) -> Tensor:
        """A tensor with an array's values. The upload is reported beside the latency, not in it."""
        if isinstance(array, Tensor):
            raise InvalidArgument(f"{array!r} is already on a device; use ctx.copy to move it.")
        values = np.asarray(array)
        if as_dtype(values.dtype) is bfloat16:
            values = values.view(bfloat16.numpy)
        tensor = self.empty(values.shape, values.dtype, layout, name=name, level=level)
        copies.upload(self.device, tensor, lambda out: np.copyto(out, values))
        return tensor

    def random(
        self,
        shape: ShapeLike,
        dtype: DTypeLike = float32,
        layout: LayoutLike | None = None,
        *,
        seed: int = 0,
        name: str | None = None,
    ) -> Tensor:
        """A tensor of random values on the device. An estimate does not generate the values."""
        tensor = self.empty(shape, dtype, layout, name=name)
        copies.upload(self.device, tensor, lambda out: fill_random(out, seed))
        return tensor

    def to_host(self, source: Operand) -> Array:
        """Wait for the streams that wrote the source, then copy it to an array."""
        array = self.download(source)
        if array is None:
            name, site = as_region(source).buffer.allocation.name, user_site()
            raise PreconditionNotMet(
                f"'{name}' is read{f' at {site}' if site else ''}, but an estimate holds no "
                "values. Use `xpusim run`, or read it only `if ctx.device.values`."
            )
        return array

    def download(self, source: Operand) -> Array | None:
        """As `to_host`, but an estimate records the copy and gives None."""
        stored = copies.download(self.device, as_region(source))
        return (
            source.unpack(stored) if isinstance(source, Tensor) and stored is not None else stored
        )

    def copy(self, destination: Operand, source: Operand, *, blocking: bool = False) -> None:
        """Queue a copy within the device, or to or from its host or another card of its system.

        With `blocking`, the host then waits for the current stream.
        """
        try:
            dst, src = as_region(destination, "destination"), as_region(source, "source")
        except HostArray as error:
            self.report_host_array(error)
            raise
        self.queue(copies.queued_copy(self.device, dst, src, blocking=blocking))
        if blocking:
            self.synchronize(self.current_stream)

    # Launches and streams

    def submit(
        self,
        name: str,
        *,
        work: Work,
        compute: Compute,
        reads: Operands | None = None,
        writes: Operands | None = None,
        updates: Operands | None = None,
        alignment: int = 1,
        index_bits: int | None = None,
        elementwise: bool | None = None,
    ) -> None:
        """Queue a launch on the current stream.

        `compute` is called with each operand, by name, as a NumPy view (None stays None), and
        fills those in `writes`. Those in `updates` are both read and written. `alignment` is what
        the launch needs of each address, and `index_bits` defaults to the device's. `elementwise`
        says whether each output element depends on inputs at its own index alone: if so layouts
        carry through the launch, and if not it may not work in place.
        """
        bits = index_bits or self._index_bits
        request = Request(
            name, work, compute, alignment=alignment, index_bits=bits, elementwise=elementwise
        )
        try:
            request.on(reads, writes, updates)
        except HostArray as error:
            self.report_host_array(error)
            raise
        if request.absent and self.null and not any(each.writes for each in request.accesses):
            self.null.report(self.checks, f"The {request.absent[-1]} of {name} is null")
            return
        self.queue(request)

    def stream(self, name: str | None = None) -> Stream:
        """A new stream. On a CPU every launch blocks the host, so all streams are one."""
        device = self.device
        if device.is_cpu:
            return device.streams.host
        if device.rank and device.system.spec:
            name = f"card{device.rank}_{name or f'stream{next(device.stream_numbers)}'}"
        return device.streams.create(name, self._busy, device.number)

    @contextmanager
    def on(self, stream: Stream) -> Iterator[Stream]:
        """Queue the launches of a `with` block on this stream."""
        self.device.streams.require_own(stream)
        if stream.device not in (None, self.device.number) and not self.device.is_cpu:
            raise InvalidArgument(f"{stream!r} is another card's; launch on that card's context.")
        outer, self.current_stream = self.current_stream, stream
        try:
            yield stream
        finally:
            self.current_stream = outer

    def synchronize(self, target: Stream | Event | None = None) -> None:
        """Block the host until a stream, an event or all of this context's work completes."""
        if target is None:
            self.device.wait(
                [*sorted(self._busy, key=lambda each: each.index), self.current_stream]
            )
        else:
            self.device.wait([target])

    # Checks

    def expect(
        self,
        result: Operand,
        reference: ArrayLike | Callable[[], ArrayLike],
        *,
        rtol: float | None = None,
        atol: float | None = None,
    ) -> None:
        """Report a result that differs from a reference by more than `atol + rtol * |reference|`.

        `rtol` defaults by type, and `atol` to `rtol` of the reference's peak. A reference that is
        a function is not called in an estimate.
        """
        got, allocation = self.download(result), as_region(result).buffer.allocation
        if got is not None and self.checks.wants(Kind.WRONG_RESULT):
            expected = reference() if callable(reference) else reference
            if problem := difference(got, expected, rtol, atol):
                self.checks.report(Kind.WRONG_RESULT, f"'{allocation.name}' {problem}.", allocation)

    def int32(self, value: SupportsIndex) -> int:
        """Wrap a value to 32 bits as `static_cast<int>` does, with a finding if it changes."""
        wide = int(value)
        narrow = (wide + 2**31) % 2**32 - 2**31
        if narrow != wide:
            self.checks.report(Kind.INT32_OVERFLOW, f"{wide:,} becomes {narrow:,} as an int32.")
        return narrow

    def allow(self, *kinds: str) -> AbstractContextManager[None]:
        """Leave these kinds of finding unreported inside a `with` block."""
        return self.checks.allow(*kinds)

    # The trace

    def trace(self) -> Trace:
        """The recording of all that its device, and any beside it, have been asked to do."""
        return self.device.system.trace()

    def note(self, text: str) -> None:
        """Put a remark in the report, such as why a slower path was taken."""
        self.device.log.record(Note(text))

    def scope(self, operator: str, built_in: bool = True) -> AbstractContextManager[None]:
        """Attribute the launches inside to an operator, unless an outer scope already does."""
        return _OperatorScope(self, operator, built_in)

    @contextmanager
    def preparing(self) -> Iterator[None]:
        """Count the launches in a `with` block as one-off preparation, outside the latency."""
        outer, self._phase = self._phase, "prepare"
        try:
            yield
        finally:
            self._phase = outer

    @contextmanager
    def measure(self) -> Iterator[Measurement]:
        """Mark a `with` block for `reports.summarize` to time, as if the device began idle."""
        measurement = Measurement(self.device)
        try:
            yield measurement
        finally:
            measurement.stop()

    def reset_trace(self) -> None:
        """Forget the costs recorded so far, but keep memory, findings and the streams' order."""
        self.device.system.reset_trace()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if error is None:
            self.checks.finish()
        elif self.null:
            self.null.explain(self.checks, error)

    def __repr__(self) -> str:
        return f"{type(self).__name__}('{self.spec.name}')"

    def queue(self, request: Request) -> None:
        request.phase, request.operator = self._phase, self.operator
        request.built_in = self._in_built_in
        self.device.idle_since_null = False
        submit(self.device, self.current_stream, request)

    def report_host_array(self, error: HostArray) -> None:
        if not self.device.is_cpu:
            self.checks.report(Kind.HOST_POINTER, error.args[0])


class _OperatorScope:
    """A call of an operator. All that a built-in one does comes from its caller's line."""

    __slots__ = ("_built_in", "_ctx", "_operator", "_outer", "_token")

    def __init__(self, ctx: Context, operator: str, built_in: bool) -> None:
        self._ctx, self._operator, self._built_in = ctx, operator, built_in

    def __enter__(self) -> None:
        ctx = self._ctx
        self._outer = ctx.operator
        if self._outer is None:
            ctx.operator, ctx._in_built_in = self._operator, self._built_in
            ctx.device.log.record(_call(self._operator, False))
        if self._built_in:
            self._token = GIVEN_ORIGIN.set(current_origin())
        else:
            ctx.device.system.user_calls += 1
            self._token = GIVEN_ORIGIN.set(Origin(None, GIVEN_ORIGIN.get().layer))

    def __exit__(self, *_: object) -> None:
        GIVEN_ORIGIN.reset(self._token)
        if self._outer is None:
            self._ctx.operator = None
            self._ctx.device.log.record(_call(self._operator, True))
