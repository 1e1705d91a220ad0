"""The card's side of a kernel's call: its tensors' memory, their transfers and its launches."""

import linecache
import re
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from contextvars import copy_context

from xpusim.devices import External, Kind, NotFound, ResourceExhausted
from xpusim.devices.checks.contents import check_output
from xpusim.devices.launch import submit
from xpusim.devices.request import Request
from xpusim.frontends.cpp.cards import Handler, variable
from xpusim.frontends.cpp.paddle.loaded import LoadedKernel, LoadedKernels
from xpusim.frontends.cpp.session import Session
from xpusim.memory import Buffer, DType, Region, Tensor
from xpusim.memory.allocation import Allocation
from xpusim.memory.dtypes import DTYPE_BY_NAME, uint8
from xpusim.memory.origins import CallSite, attributed_to, user_site
from xpusim.sim.trace import Phase
from xpusim.sim.work import Transfer

# The tensor in `Alloc<T>(&name)`, or the last argument of a kernel.
_ALLOCATED = re.compile(r"(?:Alloc\b[^(;]*\(\s*&?\s*|, &(?=\w+\);))(\w+)")


class Staging:
    """The handlers that every call of a kernel needs. `kernel` is the one that ran last."""

    def __init__(self, session: Session, loaded: LoadedKernels) -> None:
        self.ctx = session.cards.first
        self.kernel: LoadedKernel | None = None
        # The inputs and attributes of its call, in words.
        self.arguments = ""
        self._session, self._loaded = session, loaded
        self._addresses: dict[Allocation, int] = {}
        # Memory that is its caller's, and outlasts the call.
        self.kept: set[Allocation] = set()
        # An operator's scope spans many requests, each of which sets its own origin.
        self._scope, self._apart = ExitStack(), copy_context()

    def handlers(self) -> dict[str, Handler]:
        return {
            "paddle_begin": self.begin,
            "paddle_end": self.end,
            "paddle_has_faulted": self._has_faulted,
            "paddle_allocate": self._allocate,
            "paddle_free": self._free,
            "paddle_upload": self._upload,
            "paddle_download": self._download,
            "paddle_was_written": self._was_written,
            "paddle_check_written": self._check_written,
            "paddle_uncosted": self._note_uncosted,
            "paddle_undefined": _refuse_undefined,
        }

    @property
    def running(self) -> LoadedKernel:
        assert self.kernel is not None
        return self.kernel

    def begin(self, context: int, stream: int, number: int, values: Sequence[str]) -> None:
        self.kernel = kernel = self._loaded[number]
        kernel.calls += 1
        pairs = zip(kernel.names, values, strict=False)
        self.arguments = ", ".join(f"{name}={value}" for name, value in pairs if value)
        driver = self._session.contexts.driver(context, stream)
        if self.ctx.operator:
            driver.operator = self.ctx.operator
        self._apart.run(self._scope.enter_context, driver.scope(kernel.name, built_in=False))

    def end(self) -> None:
        self._apart.run(self._scope.close)

    def _has_faulted(self, stream: int) -> int:
        try:
            with self._at_kernel():
                self.ctx.synchronize(self._session.cards.stream(self.ctx, stream))
        except External:
            return True
        return False

    def address_of(self, buffer: Buffer) -> int:
        """The same for all pointers to one allocation, as a kernel may compare them."""
        if buffer.allocation not in self._addresses:
            whole = Buffer(buffer.ref, uint8)
            self._addresses[buffer.allocation] = self._session.cards.addresses.add(whole)
        return self._addresses[buffer.allocation] + buffer.byte_offset

    def region(self, address: int, nbytes: int, type_name: str) -> Region:
        dtype = _fitting(type_name, nbytes)
        buffer = self._session.cards.pointer(address, "A tensor", dtype)
        return buffer.view(nbytes // dtype.itemsize)

    def _at_kernel(self) -> AbstractContextManager[None]:
        """What is done for a kernel, and not by a line of it, comes from its definition."""
        site = user_site()
        return attributed_to(self.kernel.site if self.kernel and not (site and site.line) else site)

    def _allocate(self, nbytes: int, type_name: str, parameter: int, index: int) -> int:
        dtype = _fitting(type_name, nbytes)
        name = self.running.label(parameter, index) if parameter >= 0 else _name_in_source()
        try:
            with self._at_kernel():
                buffer = self.ctx.empty([nbytes // dtype.itemsize], dtype, name=name).buffer
        except ResourceExhausted:
            return 0
        self._session.cards.element_types[buffer.allocation] = dtype
        return self.address_of(buffer)

    def _free(self, address: int) -> None:
        buffer = self._session.cards.pointer(address, "A tensor")
        if buffer.allocation not in self.kept:
            self._addresses.pop(buffer.allocation, None)
            self._session.cards.element_types.pop(buffer.allocation, None)
            with self._at_kernel():
                self.ctx.free(buffer)

    def _upload(self, address: int, nbytes: int, type_name: str, _: bool) -> None:
        receive = self._session.channel.receive
        work = Transfer(nbytes, "to_device", blocking=True)
        self._transfer("upload", work, lambda dst: receive(dst), address, type_name)
        # Only what the kernel writes counts, and its own copies are on the host's stream too.
        allocation = self._session.cards.pointer(address, "A tensor").allocation
        allocation.written_on.discard(self.ctx.device.streams.host.name)

    def _download(self, address: int, nbytes: int, type_name: str, is_read: bool) -> None:
        attach = self._session.channel.attach
        work = Transfer(nbytes, "to_host", blocking=True)
        unread = () if is_read else (Kind.UNINITIALIZED_READ, Kind.UNWRITTEN_OUTPUT)
        with self.ctx.allow(*unread):
            self._transfer("download", work, lambda src: attach(src.copy()), address, type_name)

    def _transfer(
        self, name: Phase, work: Transfer, move: Callable[..., None], address: int, type_name: str
    ) -> None:
        region, device = self.region(address, work.nbytes, type_name), self.ctx.device
        with self._at_kernel():
            request = Request(name, work, move, name, self.running.name)
            request.untyped = region.dtype.name != type_name
            operands = (None, {"dst": region}) if name == "upload" else ({"src": region}, None)
            submit(device, device.streams.host, request.on(*operands))

    def _was_written(self, address: int) -> int:
        allocation = self._session.cards.pointer(address, "A tensor").allocation
        return self.ctx.device.values and bool(allocation.written_on)

    def _check_written(
        self, parameter: int, index: int, address: int, nbytes: int, type_name: str
    ) -> None:
        kernel, checks = self.running, self.ctx.checks
        if not address:
            message = f"'{kernel.label(parameter, index)}' is a result, but is never allocated."
            checks.report(Kind.UNWRITTEN_OUTPUT, message, site=kernel.site)
        elif checks.enabled:
            region = self.region(address, nbytes, type_name)
            allocation = region.buffer.allocation
            if not region.in_bounds:
                message = (
                    f"'{kernel.label(parameter, index)}' is a result whose shape needs {nbytes:,} "
                    f"bytes, but it has {allocation.nbytes - region.buffer.byte_offset:,}. Resize "
                    "it before Alloc."
                )
                checks.report(Kind.UNWRITTEN_OUTPUT, message, allocation, site=kernel.site)
            elif not allocation.shadow.failed:  # or its download blames the failed call
                check_output(checks, Tensor(region.shape, region.dtype, region.buffer))

    def _note_uncosted(self, name: str) -> None:
        self.ctx.note(
            f"{name}, called at {user_site()}, ran as Paddle's CPU kernel, so it was neither "
            "costed nor checked. Give its XPU source to a further --load to include it."
        )


def _refuse_undefined(name: str) -> None:
    raise NotFound(
        f"{name} is called at {user_site()}, but nothing defines it, and no CPU kernel of Paddle's "
        "can stand in for it. Give the file that defines it to a further --load."
    )


def _fitting(type_name: str, nbytes: int) -> DType:
    """Bytes stand for a type that the simulator lacks, such as a complex one."""
    dtype = DTYPE_BY_NAME.get(type_name, uint8)
    return uint8 if nbytes % dtype.itemsize else dtype


def _name_in_source() -> str | None:
    site = user_site()
    match = isinstance(site, CallSite) and _ALLOCATED.search(linecache.getline(*site))
    return match[1] if match else variable()
