"""One card's handle on a group of cards, whose calls are matched with the other cards'."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from operator import index

from xpusim.configs.collectives import check_library
from xpusim.devices.collectives.alike import system_of
from xpusim.devices.collectives.arguments import check_reduction, whole_bytes
from xpusim.devices.collectives.calls import CallName, CollectiveCall, Team
from xpusim.devices.collectives.exchange import Exchange
from xpusim.devices.context import Context
from xpusim.devices.request import Operand, as_region
from xpusim.memory.errors import InvalidArgument


class Communicator:
    """The handle by which the card `ctx` calls collectives, in a group of `size` cards.

    Each call is queued on the context's current stream, and returns once every rank has made its
    own. Operands are tensors, buffers or regions, and with no `out` a call works in place.
    """

    def __init__(self, ctx: Context, team: Team, rank: int) -> None:
        self.ctx, self.rank, self.size = ctx, rank, team.group.size
        self._team, self._exchange = team, Exchange.of(ctx.device.system)

    def all_reduce(self, x: Operand, out: Operand | None = None, *, reduction: str = "sum") -> None:
        """Every rank gets the sum, avg, prod, max or min of the ranks' x."""
        self._call("all_reduce", x, x if out is None else out, check_reduction(reduction))

    def all_gather(self, x: Operand, out: Operand) -> None:
        """Every rank gets the ranks' x, one after another."""
        self._call("all_gather", x, out)

    def reduce_scatter(self, x: Operand, out: Operand, *, reduction: str = "sum") -> None:
        """The ranks' x are reduced and cut into `size` chunks, of which rank i gets the ith."""
        self._call("reduce_scatter", x, out, check_reduction(reduction))

    def all_to_all(self, x: Operand, out: Operand) -> None:
        """Rank i gets the ith of the `size` equal chunks of each rank's x, one after another."""
        self._call("all_to_all", x, out)

    def broadcast(self, x: Operand, out: Operand | None = None, *, root: int = 0) -> None:
        """Every rank gets the x of rank `root`."""
        self._call("broadcast", x, x if out is None else out, peer=self._known(root))

    def send(self, x: Operand, peer: int) -> None:
        """Give x to the rank `peer`, which calls `recv`."""
        self._call("send", x, None, peer=self._known(peer))

    def recv(self, out: Operand, peer: int) -> None:
        """Take what the rank `peer` sends."""
        self._call("recv", None, out, peer=self._known(peer))

    def barrier(self) -> None:
        """Hold back the current stream's later launches until every rank's has got this far."""
        self._call("barrier", None, None)

    @contextmanager
    def grouped(self) -> Iterator[None]:
        """This thread's calls inside, on any communicator, start together when the block ends."""
        self._exchange.open_group()
        try:
            yield
        finally:
            batch = self._exchange.close_group()
        self._exchange.complete(batch)

    def subgroup(self, ranks: Iterable[int]) -> "Communicator":
        """A communicator for only these ranks, which include this one. Each of them asks for it."""
        chosen, team = tuple(map(self._known, ranks)), self._team
        if self.rank not in chosen:
            raise InvalidArgument(f"Rank {self.rank} is not in the subgroup {list(chosen)}.")
        if chosen not in team.parts:
            group = system_of(self.ctx).group_of(team.group.ranks[rank] for rank in chosen)
            team.parts[chosen] = Team(group, team.library)
        return Communicator(self.ctx, team.parts[chosen], chosen.index(self.rank))

    def __repr__(self) -> str:
        return f"Communicator(rank {self.rank} of {self.size})"

    def _known(self, rank: int) -> int:
        if not (hasattr(rank, "__index__") and 0 <= rank < self.size):
            raise InvalidArgument(f"There is no rank {rank!r}; they are 0 to {self.size - 1}.")
        return index(rank)

    def _call(
        self,
        name: CallName,
        x: Operand | None,
        out: Operand | None,
        reduction: str | None = None,
        peer: int | None = None,
    ) -> None:
        src = None if name in ("recv", "barrier") else as_region(x, "x")  # type: ignore[arg-type]
        dst = None if name in ("send", "barrier") else as_region(out, "out")  # type: ignore[arg-type]
        whole_bytes(name, src, dst, self.size)
        stream = self.ctx.current_stream
        call = CollectiveCall(
            name, self._team, self.rank, self.ctx, stream, src, dst, reduction, peer
        )
        self._exchange.complete(self._exchange.add(call))


def communicators(cards: Sequence[Context], library: str = "auto") -> list[Communicator]:
    """A communicator for each of these contexts, such as `ctx.cards`, ranked in their order."""
    cards = [] if isinstance(cards, Context) else list(cards)
    if not cards or not all(isinstance(each, Context) for each in cards):
        raise InvalidArgument("Give a context for each card, as in ctx.cards.")
    first = cards[0].device
    if not all(each.device.is_peer_of(first) for each in cards):
        raise InvalidArgument(
            "Only cards of one kind in one system can communicate. Make them with "
            'devices.create("h100-sxm", cards=2).cards.'
        )
    ranks = [each.device.rank for each in cards]
    team = Team(system_of(cards[0], max(ranks) + 1).group_of(ranks), check_library(library))
    return [Communicator(ctx, team, rank) for rank, ctx in enumerate(cards)]
