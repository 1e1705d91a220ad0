"""XRE's devices, memory, streams and events. A handler is given the current device first."""

from xpusim.devices import Event, XPUContext, XPUError
from xpusim.devices.vendor.calls import Refused
from xpusim.frontends.cpp.cards import Cards, Handler, variable
from xpusim.memory import Buffer
from xpusim.memory.allocators import Wanted
from xpusim.memory.dtypes import uint8
from xpusim.memory.findings import Kind

# XRE's `XPUDeviceType` for each generation, where the spec gives none.
_USUAL_MODELS = {1: 0, 2: 2}
_FIRST_OF_THIRD_GENERATION = 300


class Runtime:
    """The functions of `xpu/runtime.h`, but for its copies."""

    def __init__(self, cards: Cards) -> None:
        self._cards = cards
        # None until it has been recorded.
        self._events: dict[int, Event | None] = {}

    def handlers(self) -> dict[str, Handler]:
        named = {name: getattr(self, name) for name in dir(self) if name.startswith("xpu_")}
        return named | {"device_fact": self._fact, "never_leaks": self._never_leaks}

    def xpu_set_device(self, _: int, device: int) -> None:
        self._cards[device]

    def xpu_device_count(self, _: int) -> int:
        return self._cards.count

    def xpu_device_get_attr(self, _: int, attribute: int, device: int) -> int:
        spec = self._cards[device].spec
        model = spec.runtime_model
        if model is None:
            model = _USUAL_MODELS.get(spec.generation, _FIRST_OF_THIRD_GENERATION)
        values = {4: model, 5: spec.gm.size, 6: spec.l3.size, 7: spec.cluster.count}
        values[8] = spec.sdnn.count
        if attribute not in values:
            raise Refused(XPUError.NOSUPPORT, f"xpusim does not have attribute {attribute}")
        return values[attribute]

    def _fact(self, device: int, name: str) -> int:
        spec = self._cards[device].spec
        facts = {"clusters": spec.cluster.count, "sdnns": spec.sdnn.count}
        return facts[name] if name in facts else int(getattr(spec, name))

    def xpu_malloc(self, device: int, nbytes: int, kind: int) -> int:
        if not nbytes or kind not in (0, 1):
            raise Refused(XPUError.INVALID_PARAM, f"it was asked for {nbytes} bytes of kind {kind}")
        card = self._cards[device]
        wanted: Wanted = "l3" if kind else "gm"
        buffer = card.memory.malloc(nbytes, uint8, variable(), wanted, "xpu_malloc")
        if buffer is None:
            self._cards.null = card.null
            assert card.last_error is not None
            raise Refused(XPUError.NOMEM, card.last_error.reason)
        return self._cards.address_of(buffer)

    def xpu_free(self, _: int, address: int) -> None:
        if not address:
            return
        checks, buffer = self._cards.checks, self._cards.addresses.find(address, uint8)
        if buffer is None:
            checks.report(Kind.INVALID_FREE, "xpu_free is given a pointer to host memory.")
            raise Refused(XPUError.INVALID_PARAM, "it is a host pointer")
        was_live = buffer.allocation.live
        self._owner(buffer).memory.free(buffer)
        if buffer.allocation.live or not was_live:
            raise Refused(XPUError.INVALID_PARAM, "it is not the start of a live allocation")
        self._cards.element_types.pop(buffer.allocation, None)

    def _owner(self, buffer: Buffer) -> XPUContext:
        assert isinstance(buffer.ref.owner, XPUContext)
        return buffer.ref.owner

    def _never_leaks(self, address: int) -> None:
        self._cards.checks.withdraw(self._cards.pointer(address, "The memory").allocation)

    def xpu_wait(self, device: int, stream: int) -> None:
        card = self._cards[device]
        card.synchronize(self._cards.stream(card, stream))

    def xpu_stream_create(self, device: int) -> int:
        handle = self._cards.new_handle()
        self._cards.streams[handle] = self._cards[device].stream(variable())
        return handle

    def xpu_stream_destroy(self, device: int, stream: int) -> None:
        self._cards.stream(self._cards[device], stream)
        if self._cards.streams.pop(stream, None):
            self._cards.destroyed(stream)

    def xpu_stream_wait_event(self, device: int, stream: int, event: int) -> None:
        waiting = self._cards.stream(self._cards[device], stream)
        if recorded := self._event(event):
            waiting.wait(recorded)

    def xpu_event_create(self, _: int) -> int:
        self._events[handle := self._cards.new_handle()] = None
        return handle

    def xpu_event_record(self, device: int, event: int, stream: int) -> None:
        self._event(event)
        self._events[event] = self._cards.stream(self._cards[device], stream).record()

    def xpu_event_wait(self, device: int, event: int) -> None:
        if recorded := self._event(event):
            self._cards[device].synchronize(recorded)

    def xpu_event_destroy(self, _: int, event: int) -> None:
        self._event(event)
        del self._events[event]
        self._cards.destroyed(event)

    def _event(self, handle: int) -> Event | None:
        if handle not in self._events:
            raise self._cards.unknown(handle, "event", XPUError.INVALID_PARAM)
        return self._events[handle]
