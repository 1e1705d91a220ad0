"""What every context can do: allocate, copy, submit launches and wait for them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import IntEnum
from math import prod
from typing import ClassVar, SupportsIndex

import numpy as np
from numpy.typing import ArrayLike

from xpusim.configs import DeviceSpec
from xpusim.devices.device import Device
from xpusim.devices.guard import Guard, Scratch
from xpusim.devices.launch import Compute, Operand, Operands, Request, as_region, submit
from xpusim.devices.numerics.random import fill_random
from xpusim.devices.status import Status, XPUError
from xpusim.devices.streams import Event, Stream
from xpusim.memory.buffer import Buffer, Lease, Region, ShapeLike, as_shape
from xpusim.memory.dtypes import Array, DTypeLike, as_dtype, float32
from xpusim.memory.errors import InvalidArgument, PreconditionNotMet, ResourceExhausted
from xpusim.memory.layouts import LayoutLike, MemoryDesc, resolve_layout
from xpusim.memory.sites import user_site
from xpusim.memory.space import AddressSpace
from xpusim.memory.tensor import Tensor
from xpusim.sim.trace import Note, Phase
from xpusim.sim.work import Streaming, Transfer, Work


class Context:
    """A handle on a device, with its own streams and scratch arenas.

    `cpu_fallback` lets an operator with no kernel for the device run on its host; operators named
    in `blacklist` always do.
    """

    kind: ClassVar[str]
    out_of_memory_code: ClassVar[IntEnum] = XPUError.NOCPUMEM

    def __init__(self, device: Device, l3: AddressSpace | None = None, gm_arena: int = 0) -> None:
        if device.spec.kind != self.kind:
            raise InvalidArgument(f"{type(self).__name__} cannot drive {device.spec.name}.")
        self.device = device
        self.cpu_fallback = True
        self.blacklist: set[str] = set()
        self.operator: str | None = None
        self.last_error: Status | None = None
        streams = device.streams
        self.current_stream = streams.host if self.kind == "cpu" else streams.create()
        self._streams = [self.current_stream]
        self._l3 = l3
        self._scratch = Scratch(self, l3, gm_arena)
        self._phase: Phase = "compute"

    @property
    def spec(self) -> DeviceSpec:
        return self.device.spec

    @property
    def host(self) -> "Context":
        """A context on the CPU beside the device; a CPU context is its own."""
        return self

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
        dims, element = as_shape(shape), as_dtype(dtype)
        form = layout if isinstance(layout, MemoryDesc) else resolve_layout(layout, dims)
        nbytes = (
            prod(form.stored_shape if isinstance(form, MemoryDesc) else dims) * element.itemsize
        )
        name, space = self.device.name_buffer(name, "tensor"), self._space(level)
        allocation = self.device.allocate(space, nbytes, name, "tensor")
        if allocation is None:
            raise ResourceExhausted(self._out_of_memory(space, nbytes, name))
        return Tensor(
            dims, element, Buffer(Lease(allocation, self, self.device.trace.drop), element), form
        )

    def malloc(
        self, count: SupportsIndex, dtype: DTypeLike, name: str | None = None
    ) -> Buffer | None:
        """Global memory that lives until `free`. None if it cannot fit; see `last_error`."""
        element, name = as_dtype(dtype), self.device.name_buffer(name, "buffer")
        nbytes = as_shape([count])[0] * element.itemsize
        allocation = self.device.allocate(self.device.gm, nbytes, name, "raw")
        if allocation is None:
            self._out_of_memory(self.device.gm, nbytes, name)
            return None
        return Buffer(Lease(allocation, self, None), element)

    def free(self, memory: Buffer | Tensor | None) -> None:
        """Release memory from `malloc`, or a tensor's before its last reference goes."""
        if memory is None:
            return
        buffer = memory.buffer if isinstance(memory, Tensor) else memory
        allocation = buffer.allocation
        if not allocation.live or allocation.kind == "scratch" or buffer.byte_offset:
            raise InvalidArgument(f"{buffer!r} is not the start of a live allocation.")
        self.device.trace.release_dropped()
        self.device.trace.release(allocation, user_site())

    def guard(self) -> Guard:
        """A scope for scratch memory: `with ctx.guard() as guard:`."""
        return Guard(self, self._scratch)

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
        tensor = self.empty(values.shape, values.dtype, layout, name=name, level=level)
        self._upload(tensor, lambda out: np.copyto(out, values))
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
        """An uploaded tensor of seeded values, which an estimate never has to generate."""
        tensor = self.empty(shape, dtype, layout, name=name)
        self._upload(tensor, lambda out: fill_random(out, seed))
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
        region, streams = as_region(source), self.device.streams
        if self.kind != "cpu":
            writers = sorted(region.buffer.allocation.written_on)
            streams.host_wait([streams.by_name[name] for name in writers], self.spec.launch.wait)
        copies: list[Array] = []
        work = self._staging_work(region, to_device=False)
        request = Request.of(
            "download", work, lambda src: copies.append(src.copy()), {"src": region}
        )
        submit(self.device, streams.host, request, "download", self.operator)
        return copies[0] if copies else None

    def copy(self, destination: Operand, source: Operand) -> None:
        """Queue a copy within the device, or between it and memory from `ctx.host`."""
        dst, src = as_region(destination), as_region(source)
        if (dst.size, dst.dtype) != (src.size, src.dtype):
            raise InvalidArgument(
                f"Cannot copy {src.size} {src.dtype} elements into {dst.size} of {dst.dtype}."
            )
        work: Work = Streaming(src.size, src.dtype, ops=0)
        if not self.device.owns(src.buffer.allocation):
            work = Transfer(src.size * src.dtype.itemsize, "to_device")
        elif not self.device.owns(dst.buffer.allocation):
            work = Transfer(src.size * src.dtype.itemsize, "to_host")
        if isinstance(work, Transfer) and self.kind == "cpu":
            raise InvalidArgument("A copy to or from a card is queued on the card's context.")
        self.submit(
            f"copy_{work.direction}" if isinstance(work, Transfer) else "copy",
            reads={"src": src},
            writes={"dst": dst},
            work=work,
            compute=lambda src, dst: np.copyto(dst, src.reshape(dst.shape)),
        )

    def submit(
        self,
        name: str,
        *,
        work: Work,
        compute: Compute,
        reads: Operands | None = None,
        writes: Operands | None = None,
        updates: Operands | None = None,
    ) -> None:
        """Queue a launch on the current stream.

        `compute` is called with each operand, by name, as a NumPy view (None stays None), and
        fills those in `writes`. Those in `updates` are both read and written.
        """
        request = Request.of(name, work, compute, reads, writes, updates)
        submit(self.device, self.current_stream, request, self._phase, self.operator)

    def synchronize(self, target: Stream | Event | None = None) -> None:
        """Block the host until a stream, an event or all of this context's work completes."""
        targets = self._streams if target is None else [target]
        self.device.streams.host_wait(targets, self.spec.launch.wait)

    def note(self, text: str) -> None:
        """Put a remark in the report, such as why a slower path was taken."""
        self.device.trace.record(Note(text))

    @contextmanager
    def scope(self, operator: str) -> Iterator[None]:
        """Attribute the launches inside to an operator, unless an outer scope already does."""
        outer, self.operator = self.operator, self.operator or operator
        try:
            yield
        finally:
            self.operator = outer

    @contextmanager
    def preparing(self) -> Iterator[None]:
        """Launches inside are one-off preparation, reported beside the latency."""
        outer, self._phase = self._phase, "prepare"
        try:
            yield
        finally:
            self._phase = outer

    def _space(self, level: str) -> AddressSpace:
        if level == "l3" and self._l3 is not None:
            return self._l3
        if level != "gm":
            raise InvalidArgument(f"{self.spec.name} cannot place a tensor in '{level}'; use 'gm'.")
        return self.device.gm

    def _out_of_memory(self, space: AddressSpace, nbytes: int, name: str) -> str:
        shortage = space.explain_shortage(nbytes, name)
        self.last_error = Status(self.out_of_memory_code, "malloc", shortage)
        return shortage

    def _staging_work(self, region: Region, *, to_device: bool) -> Work:
        if self.kind == "cpu":
            return Streaming(region.size, region.dtype, ops=0)
        return Transfer(
            region.size * region.dtype.itemsize, "to_device" if to_device else "to_host"
        )

    def _upload(self, tensor: Tensor, fill: Callable[[Array], None]) -> None:
        def store(dst: Array) -> None:
            if isinstance(tensor.format, MemoryDesc):
                values = np.empty(tensor.format.dims, dst.dtype)
                fill(values)
                tensor.format.pack(values, dst)
            else:
                fill(dst)

        work = self._staging_work(tensor.region(), to_device=True)
        request = Request.of("upload", work, store, writes={"dst": tensor})
        submit(self.device, self.device.streams.host, request, "upload", self.operator)

    def __repr__(self) -> str:
        return f"{type(self).__name__}('{self.spec.name}')"
