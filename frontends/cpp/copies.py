"""XRE's copies. They block the host, but wait for no stream."""

from collections.abc import Callable

import numpy as np

from xpusim.devices import Kind, Stream, XPUContext, XPUError
from xpusim.devices.copies import peer_copy
from xpusim.devices.launch import submit
from xpusim.devices.request import Request
from xpusim.devices.vendor.calls import Refused
from xpusim.frontends.cpp.cards import Cards, FailedCall, Handler
from xpusim.frontends.cpp.channel import Channel
from xpusim.memory import Region
from xpusim.memory.dtypes import uint8
from xpusim.numerics.arrays import Array
from xpusim.sim.work import Streaming, Transfer

_TO_HOST, _TO_DEVICE, _WITHIN_DEVICE = range(3)
_NO_VALUES = (
    "An estimate has no values, so copies to the host left its memory as it was. Whatever the "
    "program decided from that memory is not what it would decide on a card."
)


class Copies:
    """`xpu_memcpy` and its kin, and the host memory that has been pinned."""

    def __init__(self, cards: Cards, channel: Channel) -> None:
        self._cards, self._channel = cards, channel
        self._pinned: dict[int, int] = {}
        self._engines: dict[XPUContext, Stream] = {}

    def handlers(self) -> dict[str, Handler]:
        return {
            "xpu_memcpy": self._copy,
            "xpu_memcpy_peer": self._copy_between_cards,
            "xpu_host_register": self._pin,
            "xpu_host_unregister": self._unpin,
        }

    def _pin(self, _: int, address: int, nbytes: int) -> None:
        if not address or self._cards.addresses.find(address, uint8):
            raise Refused(XPUError.INVALID_PARAM, "it is not a pointer to host memory")
        self._pinned[address] = nbytes

    def _unpin(self, _: int, address: int) -> None:
        if self._pinned.pop(address, None) is None:
            raise Refused(XPUError.INVALID_PARAM, "that memory is not pinned")

    def _copy(self, device: int, destination: int, source: int, nbytes: int, kind: int) -> None:
        try:
            self._try_copy(device, destination, source, nbytes, kind)
        except Refused as refusal:
            target = self._cards.addresses.find(destination, uint8)
            outputs = [(target, False)] if target else []
            raise FailedCall(refusal.code, refusal.reason, outputs) from None

    def _try_copy(self, device: int, destination: int, source: int, nbytes: int, kind: int) -> None:
        card = self._cards[device]
        if kind not in (_TO_HOST, _TO_DEVICE, _WITHIN_DEVICE):
            raise Refused(XPUError.INVALID_PARAM, f"{kind} is no kind of copy")
        if not nbytes:
            return
        if kind == _TO_DEVICE:
            pinned = self._on_host(source, nbytes, "source")
            target = self._region(destination, nbytes, "destination")
            self._upload(card, target, pinned, self._channel.receive)
        elif kind == _TO_HOST:
            pinned = self._on_host(destination, nbytes, "destination")
            values = self._download(card, self._region(source, nbytes, "source"), pinned)
            if values is None:
                card.note(_NO_VALUES)
            else:
                self._channel.attach(values)
        else:
            read = self._region(source, nbytes, "source")
            self._copy_within(card, self._region(destination, nbytes, "destination"), read)

    def _copy_between_cards(
        self, _: int, to_device: int, destination: int, from_device: int, source: int, nbytes: int
    ) -> None:
        if not nbytes:
            return
        target = self._region(destination, nbytes, "destination")
        sender, receiver = self._cards[from_device], self._cards[to_device]
        if sender is receiver:
            self._copy_within(sender, target, self._region(source, nbytes, "source"))
            return
        if sender.spec.dies == 1:
            read = self._region(source, nbytes, "source")
            request = peer_copy(sender.device, receiver.device, target, read, "xpu_memcpy_peer")
            request.untyped = True
            self._run(sender, request)
            return
        # The driver of a card of two dies has no way from one card to another but the host.
        values = self._download(self._cards[from_device], self._region(source, nbytes, "source"))
        if values is None:
            target.buffer.allocation.values_absent = True

        def fill(into: Array) -> None:
            assert values is not None
            into.view("u1")[:] = values.view("u1")

        self._upload(self._cards[to_device], target, False, fill)

    def _upload(
        self, card: XPUContext, target: Region, pinned: bool, fill: Callable[[Array], None]
    ) -> None:
        work = Transfer(target.span_bytes, "to_device", pinned, blocking=True)
        request = Request("xpu_memcpy", work, lambda dst: fill(dst), "upload", untyped=True)
        submit(card.device, card.device.streams.host, request.on(writes={"dst": target}))

    def _download(self, card: XPUContext, source: Region, pinned: bool = False) -> Array | None:
        copies: list[Array] = []
        work = Transfer(source.span_bytes, "to_host", pinned, blocking=True)
        request = Request(
            "xpu_memcpy", work, lambda src: copies.append(src.copy()), "download", untyped=True
        )
        submit(card.device, card.device.streams.host, request.on(reads={"src": source}))
        return copies[0] if copies else None

    def _copy_within(self, card: XPUContext, target: Region, source: Region) -> None:
        request = Request(
            "xpu_memcpy",
            Streaming(source.span_bytes, uint8, ops=0),
            lambda src, dst: np.copyto(dst.view("u1"), src.view("u1")),
            elementwise=True,
            untyped=True,
        )
        self._run(card, request.on({"src": source}, {"dst": target}))

    def _run(self, card: XPUContext, request: Request) -> None:
        if card not in self._engines:
            self._engines[card] = card.stream("xpu_memcpy")
        submit(card.device, self._engines[card], request)
        card.synchronize(self._engines[card])

    def _region(self, address: int, nbytes: int, role: str) -> Region:
        """In the elements that the program keeps there, where it has shown what those are."""
        buffer = self._cards.pointer(address, f"The {role} of xpu_memcpy")
        if nbytes > buffer.ref.owner.spec.gm.size:
            raise Refused(XPUError.INVALID_PARAM, f"{nbytes:,} bytes are more than the card has")
        dtype = self._cards.element_types.get(buffer.allocation, uint8)
        if nbytes % dtype.itemsize or buffer.byte_offset % dtype.itemsize:
            dtype = uint8
        return buffer.reinterpret(dtype).view(nbytes // dtype.itemsize)

    def _on_host(self, address: int, nbytes: int, role: str) -> bool:
        """Whether the host's side of a copy is pinned."""
        if buffer := self._cards.addresses.find(address, uint8):
            message = (
                f"xpu_memcpy is told that its {role} is on the host, but it is "
                f"'{buffer.allocation.name}' on the card."
            )
            self._cards.checks.report(Kind.HOST_DEREFERENCE, message, buffer.allocation)
            raise Refused(XPUError.INVALID_PARAM, f"its {role} is a device pointer")
        if not address:
            raise Refused(XPUError.INVALID_PARAM, f"its {role} is null")
        return any(0 <= address - at <= size - nbytes for at, size in self._pinned.items())
