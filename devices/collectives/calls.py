"""One rank's call of a collective, and the words for it in a finding."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from xpusim.configs.groups import Group, name_ranks
from xpusim.devices.clocks import VectorClock
from xpusim.devices.context import Context
from xpusim.devices.streams import Stream
from xpusim.memory.buffer import Region
from xpusim.memory.findings import Kind, Party
from xpusim.memory.origins import Origin, Site, current_origin

CallName: TypeAlias = Literal[
    "all_reduce",
    "all_gather",
    "reduce_scatter",
    "all_to_all",
    "broadcast",
    "barrier",
    "send",
    "recv",
]


@dataclass(eq=False)
class Team:
    """The cards that one set of communicators joins, in the order of their ranks."""

    group: Group
    library: str = "auto"
    # The teams that have been split from it, by their ranks in it.
    parts: "dict[tuple[int, ...], Team]" = field(default_factory=dict)


@dataclass(eq=False)
class CollectiveCall:
    """`peer` is the other end of a send or a receive, or the root of a broadcast."""

    name: CallName
    team: Team
    rank: int
    ctx: Context
    stream: Stream
    src: Region | None = None
    dst: Region | None = None
    reduction: str | None = None
    peer: int | None = None
    origin: Origin = field(default_factory=current_origin)
    # Its thread, with what that had waited for and allowed. Another's call may be what launches it.
    thread: int = 0
    host_clock: VectorClock = field(default_factory=VectorClock)
    allowed: frozenset[Kind] = frozenset()
    is_done: bool = False

    @property
    def card(self) -> int:
        """Its rank in the system, by which findings go, whatever its rank in the team."""
        return self.ctx.device.rank

    @property
    def is_pairwise(self) -> bool:
        return self.name in ("send", "recv")

    @property
    def terms(self) -> tuple[object, ...]:
        """What every rank must agree on, besides the name."""
        data = self.src or self.dst
        sizes = (data.size, data.dtype) if data else ()
        return sizes if self.is_pairwise else (*sizes, self.reduction, self.peer)

    def __str__(self) -> str:
        words: list[str] = [self.name]
        if data := self.src or self.dst:
            words.append(f"of {data.size:,} {data.dtype}")
        if self.reduction not in (None, "sum"):
            words.append(f"by {self.reduction}")
        if self.peer is not None:
            peer = self.team.group.ranks[self.peer]
            words.append(f"{'to' if self.name == 'send' else 'from'} rank {peer}")
        system = self.ctx.device.system.spec
        if system and list(self.team.group.ranks) != list(range(system.cards)):
            words.append(f"among cards {self.team.group}")
        return " ".join([*words, *([f"at {self.origin.site}"] if self.origin.site else [])])


def as_parties(calls: Iterable[CollectiveCall]) -> list[Party]:
    """One for each line that some ranks are on."""
    ranks: dict[tuple[str, Site | None], list[int]] = defaultdict(list)
    for call in sorted(calls, key=lambda each: each.card):
        ranks[call.name, call.origin.site].append(call.card)
    return [
        Party("call", f"{name} on rank{'s' * (len(each) > 1)} {name_ranks(each)}", site)
        for (name, site), each in ranks.items()
    ]


def by_rank(doings: Iterable[tuple[int, str]]) -> str:
    """As in `Ranks 0-2: one thing. Rank 3: another.`"""
    ranks: dict[str, list[int]] = defaultdict(list)
    for rank, doing in sorted(set(doings)):
        ranks[doing].append(rank)
    return "\n".join(
        f"Rank{'s' * (len(each) > 1)} {name_ranks(each)}: {doing}." for doing, each in ranks.items()
    )
