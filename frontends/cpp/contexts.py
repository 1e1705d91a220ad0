"""XDNN's contexts, with their workspaces and guards."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Literal

from xpusim.devices import Guard, Kind, XDNNError, XPUContext
from xpusim.devices.vendor.calls import Refused
from xpusim.frontends.cpp.cards import Cards, Handler, variable
from xpusim.memory.allocation import Allocation
from xpusim.memory.dtypes import uint8
from xpusim.memory.origins import user_site


@dataclass(eq=False)
class _Context:
    """A program's context. `lent` holds the buffers that it was given as workspaces."""

    card: XPUContext
    on_cpu: bool
    driver: XPUContext | None = None
    lent: dict[str, Allocation] = field(default_factory=dict)


class Contexts:
    """The contexts of a program, by their handles.

    On each card, the first to be used takes its scratch from the L3 that is free, unless the
    program lends it a workspace. Any other has only the L3 that it is lent.
    """

    def __init__(self, cards: Cards) -> None:
        self._cards = cards
        self._contexts: dict[int, _Context] = {}
        self._guards: dict[int, tuple[Guard, _Context]] = {}
        self._lent_scratch: list[Allocation] = []
        self._has_free_l3: dict[XPUContext, _Context] = {}
        # The drivers of destroyed contexts serve later ones, as each has reserved an arena.
        self._spare: dict[XPUContext, list[XPUContext]] = defaultdict(list)

    def handlers(self) -> dict[str, Handler]:
        return {
            "create_context": self._create,
            "destroy_context": self._destroy,
            "set_units": self._set_units,
            "set_option": self._set_option,
            "set_workspace": self._set_workspace,
            "enter_guard": self._enter_guard,
            "exit_guard": self._exit_guard,
            "take_scratch": self._take_scratch,
        }

    def driver(self, handle: int, stream: int | None = None) -> XPUContext:
        """The simulator's context for one of the program's, put on this stream if one is given."""
        context = self._context(handle)
        ctx = context.driver or self._start(context)
        if stream is not None:
            chosen = self._cards.stream(context.card, stream)
            if chosen.device != ctx.device.number:
                raise Refused(XDNNError.INVALID_PARAM, "the context's stream is another card's")
            ctx.current_stream = chosen
        return ctx

    def _context(self, handle: int) -> _Context:
        if handle not in self._contexts:
            raise self._cards.unknown(handle, "context", XDNNError.INVALID_PARAM)
        return self._contexts[handle]

    def _start(self, context: _Context) -> XPUContext:
        if context.on_cpu:
            raise Refused(XDNNError.NOT_IMPLEMENT, "xpusim runs nothing on a kCPU context")
        card, spare = context.card, self._spare[context.card]
        context.driver = ctx = spare.pop() if spare else XPUContext(card.device, l3_size=0)
        has_l3 = self._has_free_l3.setdefault(card, context) is context
        ctx.memory.lend("l3", card.memory if has_l3 else None)
        return ctx

    def _create(self, device: int, on_cpu: bool) -> int:
        self._contexts[handle := self._cards.new_handle()] = _Context(self._cards[device], on_cpu)
        return handle

    def _destroy(self, handle: int, _: int) -> None:
        context = self._context(handle)
        del self._contexts[handle]
        self._cards.destroyed(handle)
        self._give_up_free_l3(context)
        if any(each is context for _, each in self._guards.values()):
            context.card.note(f"The context destroyed at {user_site()} still has a guard.")
        elif ctx := context.driver:
            if "gm" in context.lent:
                ctx.memory.lend("gm", None)
            self._spare[context.card].append(ctx)
            if ctx.memory.has_had_scratch:  # as XDNN waits before it frees a workspace
                ctx.synchronize(ctx.current_stream)

    def _give_up_free_l3(self, context: _Context) -> None:
        if self._has_free_l3.get(context.card) is context:
            del self._has_free_l3[context.card]

    def _set_units(self, handle: int, _: int, engine: str, count: int) -> None:
        card = self._context(handle).card
        units = getattr(card.spec, engine).count
        if not 0 < count <= units:
            raise Refused(XDNNError.INVALID_PARAM, f"{card.spec.name} has {units} of {engine}")
        if count < units:
            card.note(
                f"set_n{engine}({count}) changes no cost; --set {engine}.count={count} gives it."
            )

    def _set_option(self, handle: int, name: str) -> None:
        self._context(handle).card.note(f"The option {name} changes neither values nor costs.")

    def _set_workspace(
        self, handle: int, _: int, level: Literal["l3", "gm"], address: int, nbytes: int
    ) -> None:
        ctx, context = self.driver(handle), self._context(handle)
        buffer = self._cards.pointer(address, "The workspace") if address and nbytes else None
        if buffer and not ctx.device.owns(buffer.allocation):
            message = f"The workspace '{buffer.allocation.name}' is on another card."
            self._cards.checks.report(Kind.WRONG_DEVICE, message, buffer.allocation)
            raise Refused(XDNNError.INVALID_PARAM, "it is on another card")
        if buffer and not (buffer.allocation.live and buffer.view(nbytes).in_bounds):
            allocation = buffer.allocation
            kind = Kind.OUT_OF_BOUNDS_WRITE if allocation.live else Kind.USE_AFTER_FREE
            holds = f"has {buffer.size:,} from there on" if allocation.live else "has been freed"
            message = (
                f"A workspace is to take {nbytes:,} bytes of '{allocation.name}', which {holds}."
            )
            self._cards.checks.report(kind, message, allocation)
            raise Refused(XDNNError.INVALID_PARAM, "it does not lie in live memory")
        if level == "l3":
            self._give_up_free_l3(context)
        context.lent.pop(level, None)
        if buffer:
            context.lent[level] = buffer.allocation
        ctx.memory.lend(level, buffer.view(nbytes) if buffer else None)

    def _enter_guard(self, context: int) -> int:
        guard = self.driver(context).guard().__enter__()
        self._guards[handle := self._cards.new_handle()] = guard, self._context(context)
        return handle

    def _exit_guard(self, handle: int) -> None:
        if handle in self._guards:
            self._guards.pop(handle)[0].__exit__(None, None, None)

    def _take_scratch(self, handle: int, how: str, count: int, itemsize: int) -> int:
        if handle not in self._guards or not 0 <= count * itemsize < 2**59:
            raise Refused(XDNNError.INVALID_PARAM, f"a guard cannot give {count:,} elements")
        guard, context = self._guards[handle]
        buffer = getattr(guard, how)(count * itemsize, uint8, variable())
        if buffer is None:
            self._cards.null = context.driver.null if context.driver else None
            return 0
        if buffer.allocation.space.is_lent:
            self._put_inside(buffer.allocation, context.lent[buffer.level])
        return self._cards.address_of(buffer)

    def _put_inside(self, scratch: Allocation, lender: Allocation) -> None:
        """Scratch shares the bytes of its workspace, which another context may have too."""
        scratch.lender, start = lender, scratch.address - lender.address
        if lender.live and self._cards.first.device.values:
            scratch.storage = lender.bytes()[start : start + scratch.nbytes]
        self._lent_scratch = [each for each in self._lent_scratch if each.live]
        for other in self._lent_scratch:
            if (
                other.lender is lender
                and -other.nbytes < other.address - scratch.address < scratch.nbytes
            ):
                message = (
                    f"'{scratch.name}' lies on top of '{other.name}', which is still in use: two "
                    f"contexts have been lent the same bytes of '{lender.name}'."
                )
                self._cards.checks.report(Kind.SCRATCH_RACE, message, other)
        self._lent_scratch.append(scratch)
