"""What a program's calls share: its cards, its streams and its pointers."""

from collections.abc import Callable
from enum import IntEnum
from itertools import count
from typing import TypeAlias

from xpusim.devices import Kind, Stream, XPUContext, XPUError, create
from xpusim.devices.checks.pointers import Null
from xpusim.devices.vendor.calls import Refused
from xpusim.frontends.cpp.addresses import AddressTable
from xpusim.memory import Buffer, DType
from xpusim.memory.allocation import Allocation
from xpusim.memory.dtypes import uint8
from xpusim.memory.origins import CallSite, Site, user_site

# It answers one kind of request with a value, or None for 0, or it raises Refused.
Handler: TypeAlias = Callable[..., int | None]

# The first page is never mapped, so an address in it is a null pointer with a small offset.
_NULL_PAGE = 2**12


class FailedCall(Refused):
    """A refusal, with the buffers that the call would have written, and whether it read each."""

    def __init__(self, code: IntEnum, reason: str, outputs: list[tuple[Buffer, bool]]) -> None:
        super().__init__(code, reason)
        self.outputs = outputs


class Cards:
    """The devices that XRE counts. Each has a context that owns its L3 and its default stream."""

    def __init__(self, first: XPUContext, cards: int) -> None:
        self.first, self.checks = first, first.checks
        self.count = cards * first.spec.dies
        self.addresses = AddressTable()
        self.streams: dict[int, Stream] = {}
        # The latest allocation that failed.
        self.null: Null | None = None
        # The type that a primitive last took each buffer for, which copies are described in.
        self.element_types: dict[Allocation, DType] = {}
        # Far enough from 0 not to be mistaken for null.
        self.new_handle = count(_NULL_PAGE, 16).__next__
        self._destroyed_at: dict[int, Site | None] = {}
        self._made = [first]

    def __getitem__(self, device: int) -> XPUContext:
        if not 0 <= device < self.count:
            raise Refused(
                XPUError.INVALID_DEVICE, f"device {device} is not one of {self.count}; see --cards"
            )
        while len(self._made) <= device:
            self._made.append(create(self.first.spec, beside=self.first))
        return self._made[device]

    def stream(self, card: XPUContext, handle: int) -> Stream:
        """The card's default stream for a null handle."""
        if not handle:
            return card.current_stream
        if handle not in self.streams:
            raise self.unknown(handle, "stream", XPUError.INVALID_PARAM)
        return self.streams[handle]

    def destroyed(self, handle: int) -> None:
        self._destroyed_at[handle] = user_site()

    def unknown(self, handle: int, what: str, code: IntEnum) -> Refused:
        """The refusal of a context, a stream or an event that is not alive."""
        if handle not in self._destroyed_at:
            return Refused(code, f"the {what} is null, or was never created")
        message = f"The {what} that was destroyed at {self._destroyed_at[handle]} is used again."
        self.checks.report(Kind.USE_AFTER_FREE, message)
        return Refused(code, f"the {what} was destroyed")

    def address_of(self, new: Buffer) -> int:
        """A variable that is given memory after all no longer holds the null of a failure."""
        if self.null and self.null.request.name == new.allocation.name:
            self.null = None
        return self.addresses.add(new)

    def is_null(self, address: int) -> bool:
        return address < _NULL_PAGE + (min(self.null.request.nbytes, 2**32) if self.null else 0)

    def pointer(self, address: int, what: str, dtype: DType = uint8) -> Buffer:
        """The device memory behind an argument, which `what` names in a message."""
        if buffer := self.addresses.find(address, dtype):
            return buffer
        if not self.is_null(address):
            self.checks.report(Kind.HOST_POINTER, f"{what} points to host memory.")
            raise Refused(XPUError.INVALID_PARAM, f"{what.lower()} is a host pointer")
        if self.null:
            self.null.report(self.checks, f"{what} is null")
        raise Refused(XPUError.INVALID_PARAM, f"{what.lower()} is null")


def variable() -> str | None:
    """What the program's source calls the result of the present call."""
    site = user_site()
    return site.variable if isinstance(site, CallSite) else None
