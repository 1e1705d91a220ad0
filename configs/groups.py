"""Some cards of a system that communicate, and the links that their messages take."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, TypeAlias

LinkKind: TypeAlias = Literal["nvswitch", "nvlink", "xpulink", "pcie", "network"]


@dataclass(frozen=True, slots=True)
class Leg:
    """A link as one group uses it, between `parts` cards of a node or between `parts` nodes.

    `bandwidth` is the peak bytes a second out of one part, and `share` is how much of each
    card's port that takes. A `latency` or an `efficiency` of None is the fitted one of its kind.
    """

    name: str
    kind: LinkKind
    parts: int
    bandwidth: float
    share: float = 1
    latency: float | None = None
    efficiency: float | None = None
    reduces: bool = False
    # How many cards in a row share one port.
    cards_per_port: int = 1


@dataclass(frozen=True, slots=True)
class Group:
    """The cards with these `ranks` in a system, from `SystemSpec.group`.

    `measured` says that collectives were measured on such cards and links.
    """

    ranks: Sequence[int]
    local: Leg | None
    network: Leg | None
    architecture: str
    library: str
    measured: bool = False

    @property
    def size(self) -> int:
        return len(self.ranks)

    @property
    def legs(self) -> list[Leg]:
        return [leg for leg in (self.local, self.network) if leg]

    def __str__(self) -> str:
        return name_ranks(self.ranks)


def name_ranks(ranks: Sequence[int]) -> str:
    """As in `0-7`, `0, 2` or `0, 8, ..., 120`."""
    steps = {after - before for before, after in pairwise(ranks)}
    if len(ranks) > 2 and steps == {1}:
        return f"{ranks[0]}-{ranks[-1]}"
    if len(ranks) > 4 and len(steps) == 1:
        return f"{ranks[0]}, {ranks[1]}, ..., {ranks[-1]}"
    return ", ".join(map(str, ranks))
