"""BKCL, the Kunlun cards' library of collectives. A handler is given the current device first."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from functools import partial

from xpusim.devices import Kind, XPUContext
from xpusim.devices.collectives.alike import system_of
from xpusim.devices.collectives.calls import CallName, CollectiveCall, Team, by_rank
from xpusim.devices.collectives.exchange import Batch, Exchange
from xpusim.devices.vendor.calls import Refused
from xpusim.frontends.cpp.cards import Cards, Handler
from xpusim.frontends.cpp.threads import Threads
from xpusim.memory import Region
from xpusim.memory.dtypes import DType, bfloat16, float16, float32, float64, int32, int64, uint8
from xpusim.memory.errors import PreconditionNotMet
from xpusim.memory.origins import Site, user_site

# In the order of `BKCLDataType` and of `BKCLOp` in xpu/bkcl.h.
_TYPES = (float32, float16, bfloat16, float64, int32, int64, uint8)
_REDUCTIONS = ("sum", "prod", "min", "max")
# The value of a reply that tells the thread to ask again.
_WAIT = 1
_NAMES: tuple[CallName, ...] = (
    *("all_reduce", "all_gather", "reduce_scatter", "all_to_all", "broadcast", "send", "recv"),
)


class BKCLError(IntEnum):
    INVALID_ARGUMENT = 1


def _invalid(reason: str) -> Refused:
    return Refused(BKCLError.INVALID_ARGUMENT, reason)


@dataclass(eq=False)
class _Clique:
    """The ranks that have joined under one unique id, with their cards and lines."""

    size: int
    members: dict[int, tuple[XPUContext, Site | None]] = field(default_factory=dict)
    team: Team | None = None


class Bkcl:
    """The functions of `xpu/bkcl.h`. A thread whose call is not yet matched asks until it is."""

    def __init__(self, cards: Cards, threads: Threads) -> None:
        self._cards, self._threads = cards, threads
        self._exchange = Exchange.of(cards.first.device.system)
        self._cliques: dict[int, _Clique | None] = {}
        self._contexts: dict[int, tuple[_Clique, int]] = {}
        # By thread: what it is waiting for, and the cliques that it has joined in its open groups.
        self._waiting: dict[int, tuple[Batch, list[_Clique]]] = {}
        self._joined: dict[int, list[_Clique]] = {}

    def handlers(self) -> dict[str, Handler]:
        calls: dict[str, Callable[..., int]] = {f"bkcl_{n}": partial(self._call, n) for n in _NAMES}
        return calls | {name: getattr(self, name) for name in dir(self) if name.startswith("bkcl_")}

    def finish(self) -> None:
        if calls := self._exchange.unposted:
            lines = by_rank((call.card, str(call)) for call in calls)
            message = f"These calls never start, as no bkcl_group_end follows them.\n{lines}"
            self._cards.checks.report(Kind.DEADLOCK, message, site=calls[0].origin.site)

    def bkcl_get_unique_id(self, _: int) -> int:
        self._cliques[key := self._cards.new_handle()] = None
        return key

    def bkcl_init_rank(self, device: int, key: int, rank: int, size: int) -> int:
        """It comes inside a group, whose end waits for the other ranks."""
        if key not in self._cliques:
            raise _invalid("the id did not come from bkcl_get_unique_id in this process")
        if not 0 <= rank < size <= self._cards.count:
            raise _invalid(
                f"there is no rank {rank} of {size} on {self._cards.count} devices; see --cards"
            )
        clique = self._cliques[key] = self._cliques[key] or _Clique(size)
        card = self._cards[device]
        if size != clique.size or rank in clique.members:
            raise _invalid(
                f"the id has {clique.size} ranks, and {sorted(clique.members)} are taken"
            )
        if any(card is each for each, _ in clique.members.values()):
            raise _invalid(f"device {device} has a rank already; call xpu_set_device first")
        clique.members[rank] = card, user_site()
        if len(clique.members) == size:
            ranks = [clique.members[each][0].device.rank for each in range(size)]
            clique.team = Team(system_of(card).group_of(ranks))
        self._joined.setdefault(self._log_thread, []).append(clique)
        self._contexts[handle := self._cards.new_handle()] = clique, rank
        return handle

    def bkcl_destroy_context(self, _: int, handle: int) -> None:
        self._context(handle)
        del self._contexts[handle]
        self._cards.destroyed(handle)

    def bkcl_group_start(self, _: int) -> None:
        self._exchange.open_group()

    def bkcl_group_end(self, _: int, process: int, thread: int) -> int:
        try:
            batch = self._exchange.close_group()
        except PreconditionNotMet:
            raise _invalid("this thread has not called bkcl_group_start") from None
        if batch is None:
            return 0
        self._exchange.post(batch)
        self._waiting[thread] = batch, self._joined.pop(self._log_thread, [])
        return self.bkcl_poll(0, process, thread)

    def bkcl_poll(self, _: int, process: int, thread: int) -> int:
        if self._is_ready(thread):
            self._exchange.finish(self._waiting.pop(thread)[0])
            return 0
        if not any(map(self._is_ready, self._waiting)) and (
            why := self._threads.why_stuck(process, set(self._waiting))
        ):
            self._report_deadlock(why)
        return _WAIT

    @property
    def _log_thread(self) -> int:
        return self._cards.first.device.log.thread

    def _is_ready(self, thread: int) -> bool:
        batch, cliques = self._waiting[thread]
        return not batch.unmatched and all(each.team for each in cliques)

    def _report_deadlock(self, why: str) -> None:
        for clique in (each for _, own in self._waiting.values() for each in own if not each.team):
            sites = {rank: site for rank, (_, site) in sorted(clique.members.items())}
            lines = by_rank(
                (rank, f"waiting in bkcl_init_rank at {sites[rank]}" if rank in sites else why)
                for rank in range(clique.size)
            )
            self._exchange.stop(Kind.DEADLOCK, f"No rank can go on.\n{lines}", sites[min(sites)])
        self._exchange.deadlock([batch for batch, _ in self._waiting.values()], {}, why)

    def _context(self, handle: int) -> tuple[_Clique, int]:
        if handle not in self._contexts:
            raise self._cards.unknown(handle, "BKCL context", BKCLError.INVALID_ARGUMENT)
        return self._contexts[handle]

    def _call(
        self,
        name: CallName,
        _: int,
        handle: int,
        source: int,
        destination: int,
        count: int,
        type_code: int,
        option: int,
        stream: int,
    ) -> int:
        """It comes inside a group. `option` is the reduction, the root or the peer."""
        clique, rank = self._context(handle)
        card, size = clique.members[rank][0], clique.size
        reduces, has_peer = "reduce" in name, name in ("broadcast", "send", "recv")
        if clique.team is None:
            raise _invalid("not every rank has called bkcl_init_rank")
        if not 0 <= type_code < len(_TYPES):
            raise _invalid(f"{type_code} is no BKCLDataType")
        if not 0 <= option < (size if has_peer else len(_REDUCTIONS)):
            raise _invalid(f"{option} is no {f'rank of {size}' if has_peer else 'BKCLOp'}")
        try:
            call = CollectiveCall(name, clique.team, rank, card, self._cards.stream(card, stream))
            if call.stream.device != card.device.number:
                raise _invalid("the stream is another card's")
            region = partial(self._region, name, _TYPES[type_code], card)
            if name != "recv" and (name != "broadcast" or option == rank):
                chunks = size if name in ("reduce_scatter", "all_to_all") else 1
                call.src = region("source", source, count * chunks)
            if name != "send":
                chunks = size if name in ("all_gather", "all_to_all") else 1
                call.dst = region("destination", destination, count * chunks)
        except Refused as refusal:
            raise _invalid(refusal.reason) from None
        call.reduction, call.peer = (
            _REDUCTIONS[option] if reduces else None,
            option if has_peer else None,
        )
        self._exchange.add(call)
        return 0

    def _region(
        self, name: str, dtype: DType, card: XPUContext, role: str, address: int, count: int
    ) -> Region:
        if count * dtype.itemsize > card.spec.gm.size:
            raise _invalid(f"{count:,} elements are more than the card has room for")
        buffer = self._cards.pointer(address, f"The {role} of bkcl_{name}", dtype)
        self._cards.element_types[buffer.allocation] = dtype
        return buffer.view(count)
