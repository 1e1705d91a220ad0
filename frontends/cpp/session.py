"""Answering a program's requests, from its first to its end."""

import signal
from enum import IntEnum
from typing import Any, cast

from xpusim.devices import External, InvalidArgument, Kind, NotFound, XPUContext
from xpusim.devices.checks.failed_calls import mark_unwritten
from xpusim.devices.vendor.calls import Refused
from xpusim.devices.vendor.xdnn.table import find
from xpusim.frontends.cpp.addresses import AddressTable
from xpusim.frontends.cpp.bkcl import Bkcl
from xpusim.frontends.cpp.cards import Cards, FailedCall, Handler
from xpusim.frontends.cpp.channel import PROTOCOL, Channel, ProgramEnded
from xpusim.frontends.cpp.contexts import Contexts
from xpusim.frontends.cpp.copies import Copies
from xpusim.frontends.cpp.headers import PRIMITIVE_PREFIX
from xpusim.frontends.cpp.primitives import HostResults, PrimitiveCall
from xpusim.frontends.cpp.process import Crash
from xpusim.frontends.cpp.symbols import Symbolizer
from xpusim.frontends.cpp.threads import Threads
from xpusim.frontends.cpp.xre import Runtime
from xpusim.memory.dtypes import uint8
from xpusim.memory.origins import GIVEN_ORIGIN, CallSite, Origin, Site, attributed_to

_SPELLINGS = {
    "set_workspace": "A workspace's set",
    "set_units": "set_ncluster or set_nsdnn",
    "enter_guard": "A ctx_guard",
    "take_scratch": "A guard's alloc",
}
_NO_LINES = (
    "Some calls have no line numbers; build with the flags of `xpusim sdk`, and do not strip."
)


class Session:
    """One program on one system. `handlers` answer its requests by name, and may be added to."""

    def __init__(
        self, name: str, ctx: XPUContext, cards: int, channel: Channel, symbolizer: Symbolizer
    ) -> None:
        self.cards, self.channel, self._symbolizer = Cards(ctx, cards), channel, symbolizer
        self.contexts = Contexts(self.cards)
        self._results = HostResults(channel)
        self._threads = Threads(self.cards)
        self._bkcl = Bkcl(self.cards, self._threads)
        self.handlers: dict[str, Handler] = {
            "hello": self._hello,
            **Runtime(self.cards).handlers(),
            **Copies(self.cards, channel).handlers(),
            **self.contexts.handlers(),
            **self._results.handlers(),
            **self._threads.handlers(),
            **self._bkcl.handlers(),
        }
        self.has_connected = False
        # The program's line, if an error of ours ends the session.
        self.failed_at: Site | None = None
        self._nowhere = Site(name, 0)
        self._origins: dict[int, Origin] = {}
        self._explained: set[tuple[str, Site | None]] = set()

    @property
    def has_failed_calls(self) -> bool:
        return bool(self._explained)

    def serve(self) -> None:
        """Until the program ends."""
        channel, token = self.channel, GIVEN_ORIGIN.set(Origin(self._nowhere))
        try:
            while True:
                name, chain, *arguments = channel.request()
                if name == "thread":  # it says whose the next request is, and has no reply
                    self._threads.switch(chain, *arguments)
                    continue
                origin = self._origins[chain] if type(chain) is int else self._learn(name, chain)
                GIVEN_ORIGIN.set(origin)
                channel.reply(*self._answer(name, arguments))
        except ProgramEnded:
            return
        except Exception:
            self.failed_at = GIVEN_ORIGIN.get().site
            raise
        finally:
            GIVEN_ORIGIN.reset(token)

    def finish(self) -> None:
        """The program has returned, so what it left undone is a finding."""
        self._bkcl.finish()
        self.cards.checks.finish()

    def continued_on(self, ctx: XPUContext) -> "Session":
        """The same process on a new system of one card, where none of its memory is."""
        following = Session(self._nowhere.file, ctx, 1, self.channel, self._symbolizer)
        following._origins, following.cards.addresses = self._origins, self.cards.addresses.rest()
        return following

    def explain(self, crash: Crash) -> str:
        """Report a crash that device memory explains, and say what ended the program."""
        cards, site = self.cards, self._symbolizer.site(crash.places)
        verb = {0: "reads", 1: "writes"}.get(crash.writes, "touches")
        with attributed_to(site or self._nowhere):
            if crash.signal not in (signal.SIGSEGV, signal.SIGBUS):
                pass
            elif buffer := cards.addresses.find(crash.address, uint8):
                allocation = buffer.allocation
                dtype = cards.element_types.get(allocation, uint8)
                unit = "byte" if dtype is uint8 else "element"
                message = (
                    f"The host {verb} {unit} {buffer.byte_offset // dtype.itemsize:,} of "
                    f"'{allocation.name}' through a device pointer."
                )
                cards.checks.report(Kind.HOST_DEREFERENCE, message, allocation)
            elif cards.null and cards.is_null(crash.address):
                cards.null.report(cards.checks, f"The host {verb} through a null pointer")
        return f"{signal.Signals(crash.signal).name}{f' at {site}' if site else ''}"

    def _answer(self, name: str, arguments: list[Any]) -> tuple[int, int]:
        handler, checks = self.handlers.get(name) or self._primitive(name), self.cards.checks
        objections = checks.objections
        self._threads.note(name)
        try:
            return 0, handler(*arguments) or 0
        except External as fault:
            code, reason = cast(IntEnum, fault.status), str(fault).partition(": ")[2]
            return self._failed(name, code, reason), 0
        except FailedCall as failure:
            code, reason, outputs = failure.code, failure.reason, failure.outputs
        except Refused as refusal:
            code, reason, outputs = refusal.code, refusal.reason, []
        what, site = f"{self._spelt(name)} returned {code.name} ({reason})", GIVEN_ORIGIN.get().site
        is_explained = checks.objections > objections or bool(self.cards.first.device.faults.cause)
        if not is_explained and isinstance(site, CallSite) and site.discards == self._spelt(name):
            checks.report(Kind.UNCHECKED_STATUS, f"{what}, and nobody looked.")
            is_explained = True
        for buffer, in_place in outputs:
            mark_unwritten(buffer, None if is_explained else what, in_place=in_place)
        return self._failed(name, code, reason), 0

    def _failed(self, name: str, code: IntEnum, reason: str) -> int:
        """A card gives only the code, so the report has the reason, once for each line."""
        site = GIVEN_ORIGIN.get().site
        if (name, site) not in self._explained:
            self._explained.add((name, site))
            call = self._spelt(name)
            self.cards.first.note(f"{call} at {site} returned {code.name}: {reason.rstrip('.')}.")
        return code

    def _spelt(self, name: str) -> str:
        """What the program calls it."""
        bare = name.removeprefix(PRIMITIVE_PREFIX)
        declaration = find(bare) if bare != name else None
        return declaration.cpp_name if declaration else _SPELLINGS.get(name, name)

    def _primitive(self, name: str) -> Handler:
        if (declaration := find(bare := name.removeprefix(PRIMITIVE_PREFIX))) is None:
            raise NotFound(f"The program calls {bare}; give the file that declares it to --load.")
        self.handlers[name] = PrimitiveCall(declaration, self.cards, self.contexts, self._results)
        return self.handlers[name]

    def _learn(self, name: str, chain: list[Any]) -> Origin:
        """A call chain comes whole the first time, as its number and then its places."""
        site = self._symbolizer.site(zip(chain[1::2], chain[2::2], strict=True))
        if site is None and name.startswith((PRIMITIVE_PREFIX, "xpu_malloc")):
            self.cards.first.note(_NO_LINES)
        self._origins[chain[0]] = Origin(site or self._nowhere)
        return self._origins[chain[0]]

    def _hello(self, protocol: int, base: int, nbytes: int) -> None:
        """A script may run several programs in turn, and each has addresses of its own."""
        if protocol != PROTOCOL:
            raise InvalidArgument("The program has another xpusim's library; build it again.")
        self.has_connected, self.cards.addresses = True, AddressTable(base, nbytes)
