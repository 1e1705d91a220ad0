"""One rank's call of a collective, and the words for it in a finding."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from xpusim.configs.groups import Group, name_ranks
from xpusim.devices.context import Context
from xpusim.devices.streams import Stream
from xpusim.memory.buffer import Region
from xpusim.memory.origins import Origin, current_origin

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
    thread: int = 0
    is_done: bool = False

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
            words.append(f"{'to' if self.name == 'send' else 'from'} rank {self.peer}")
        system = self.ctx.device.system.spec
        if system and list(self.team.group.ranks) != list(range(system.cards)):
            words.append(f"among cards {self.team.group}")
        return " ".join([*words, *([f"at {self.origin.site}"] if self.origin.site else [])])


def by_rank(doings: Iterable[tuple[int, str]]) -> str:
    """As in `Ranks 0-2: one thing. Rank 3: another.`"""
    ranks: dict[str, list[int]] = defaultdict(list)
    for rank, doing in sorted(set(doings)):
        ranks[doing].append(rank)
    return "\n".join(
        f"Rank{'s' * (len(each) > 1)} {name_ranks(each)}: {doing}." for doing, each in ranks.items()
    )
