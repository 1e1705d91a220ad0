"""System specs: how many cards there are, in how many nodes, and the links between them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Literal, Self, get_args

from pydantic import Field, NonNegativeInt, field_validator, model_validator

from xpusim.configs.errors import SpecError, suggest
from xpusim.configs.fields import Bandwidth, Count, Duration, Fraction, Section
from xpusim.configs.groups import Group, Leg, LinkKind, name_ranks
from xpusim.configs.specs import AcceleratorSpec, DeviceSpec, Provenance

MAX_CARDS = 2**17
_NETWORKS = ("infiniband", "ib", "ethernet", "roce", "efa", "rdma")


class Link(Section):
    """One kind of connection between cards, or between nodes."""

    kind: LinkKind
    """`nvswitch`, `nvlink` (with no switch), `xpulink`, `pcie` or `network`."""
    bandwidth: Bandwidth | None = None
    """Peak bytes a second one way through a port. PCIe takes the card's `link.bandwidth`."""
    cards: Count | None = None
    """It joins each run of this many cards in a node; by default the whole node."""
    wires: tuple[tuple[NonNegativeInt, NonNegativeInt], ...] = ()
    """The pairs of those cards that are wired together, if not all can reach each other."""
    cards_per_port: Count = 1
    """On a network, how many cards share one adapter."""
    reduces: bool = False
    """Whether its switch can add up the cards' data itself."""
    latency: Duration | None = None
    """The seconds of one hop; by default those fitted for its kind."""
    efficiency: Fraction | None = None
    """The share of `bandwidth` that a large message gets; by default that fitted for its kind."""

    @field_validator("kind", mode="before")
    @classmethod
    def _is_a_kind(cls, given: object) -> str:
        if (kind := str(given).strip().lower()) not in get_args(LinkKind):
            nearest = suggest("network" if kind in _NETWORKS else kind, get_args(LinkKind))
            raise ValueError(f"there is no link of kind '{given}'. {nearest}")
        return kind

    @field_validator("wires", mode="before")
    @classmethod
    def _are_pairs(cls, given: object) -> object:
        pairs = given if isinstance(given, list | tuple) else [given]
        if not all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs):
            raise ValueError("give a pair of cards for each wire, as in [[0, 1], [1, 2], [2, 0]]")
        return given

    @model_validator(mode="after")
    def _suits_its_kind(self) -> Self:
        if self.bandwidth is None and self.kind != "pcie":
            raise ValueError('bandwidth is missing; give it one way, as in "50 GB/s"')
        if self.kind == "network" and (self.cards or self.wires):
            raise ValueError("a network joins all the nodes; remove its cards and wires")
        if self.kind != "network" and self.cards_per_port > 1:
            raise ValueError("only a network's ports are shared; remove cards_per_port")
        if self.reduces and self.kind == "network":
            raise ValueError("a network that adds up data is not modelled; remove reduces")
        if self.reduces and self.wires:
            raise ValueError("cards that are wired together have no switch; remove reduces")
        if self.cards == 1:
            raise ValueError("a link cannot join 1 card; the fewest is cards = 2")
        return self

    def wires_within(self, places: Sequence[int]) -> int:
        """The wires of the worst-connected of these cards, or 0 if no ring can pass through all."""
        inside = [pair for pair in self.wires if pair[0] in places and pair[1] in places]
        peers: dict[int, list[int]] = {place: [] for place in places}
        for first, second in inside:
            peers[first].append(second)
            peers[second].append(first)
        reached = [places[0]]
        for place in reached:
            reached += set(peers[place]) - set(reached)
        least_peers = min(len(set(each)) for each in peers.values())
        if len(reached) < len(places) or least_peers < min(2, len(places) - 1):
            return 0
        return min(map(len, peers.values()))


class SystemSpec(Section):
    """Cards of one kind in equal nodes. Ranks count the cards from 0, a node at a time."""

    schema_version: Literal[1] = 1
    """The version of the file format."""
    kind: Literal["system"] = "system"
    """Always `system`."""
    name: str
    """What reports call the machine; by default, its file's name."""
    description: str = ""
    """The machine in words."""
    card: AcceleratorSpec
    """The name or the file of the cards' spec."""
    cards_per_node: Count
    """The cards in one node, which is one machine."""
    nodes: Count = 1
    """The nodes."""
    links: dict[str, Link] = Field(default_factory=dict)
    """The links by name. Cards use the narrowest that joins them, and of equals the first."""
    measured: tuple[str, ...] = ()
    """The cards whose collectives were measured in this machine."""
    origins: dict[str, Provenance] = Field(default_factory=dict, exclude=True, repr=False)
    """The provenance of each value that is not a default, by dotted key."""

    @property
    def cards(self) -> int:
        return self.cards_per_node * self.nodes

    def with_card(self, card: DeviceSpec) -> "SystemSpec":
        """The same nodes and links, with other cards in them."""
        if not isinstance(card, AcceleratorSpec):
            raise SpecError(f"{card.name} is a CPU, and only cards form a system.")
        return self if card is self.card else self.changed(card=card)

    def changed(self, **values: object) -> "SystemSpec":
        """A copy with other values, unchecked, that remembers none of this one's groups."""
        own = {name: getattr(self, name) for name in type(self).model_fields}
        return SystemSpec.model_construct(None, **own | values)

    def bandwidth_of(self, link: Link) -> float:
        return link.bandwidth or self.card.link.bandwidth

    def group(self, size: int | None = None, stride: int = 1, first: int = 0) -> Group:
        """A group of `size` cards (by default all) whose ranks are `stride` apart. The other
        cards are taken to form similar groups, which communicate at the same time.

        Those groups take their share of a network's adapters.
        """
        if stride < 1 or first < 0 or (size is not None and size < 1):
            raise SpecError("A group's size and stride are at least 1, and its first rank is 0.")
        most = len(range(first, self.cards, stride))
        if (size := size or most) > most or not most:
            raise SpecError(
                f"A group of {size or 1:,} cards that lie {stride:,} apart needs "
                f"{first + (max(size, 1) - 1) * stride + 1:,} cards, and the system has "
                f"{self.cards:,}. Add cards" + (f", or make it {most:,}." if most else ".")
            )
        return self._remembered(range(first, first + size * stride, stride), among_others=True)

    def group_of(self, ranks: Iterable[int]) -> Group:
        """A group of exactly these ranks, which shares its links with no other group."""
        listed = tuple(ranks)
        if not listed or len(set(listed)) < len(listed):
            raise SpecError(f"A group names each of its cards once, and not as {list(listed)}.")
        for rank in (each for each in listed if not 0 <= each < self.cards):
            raise SpecError(f"There is no card {rank}; the system has 0 to {self.cards - 1}.")
        return self._remembered(listed, among_others=False)

    @cached_property
    def _groups(self) -> dict[Sequence[int], Group]:
        return {}

    def _remembered(self, ranks: Sequence[int], among_others: bool) -> Group:
        if (group := self._groups.get(ranks)) is None:
            by_node: dict[int, list[int]] = defaultdict(list)
            for rank in ranks:
                by_node[rank // self.cards_per_node].append(rank % self.cards_per_node)
            layouts = {tuple(places) for places in by_node.values()}
            local = [self._local_leg(places) for places in sorted(layouts) if len(places) > 1]
            nodes = len(by_node)
            group = self._groups[ranks] = Group(
                ranks,
                min(local, key=lambda leg: leg.bandwidth, default=None),
                self._network_leg(nodes, layouts, among_others) if nodes > 1 else None,
                self.card.architecture.lower(),
                "bkcl" if self.card.kind == "xpu" else "nccl",
                self.card.name in self.measured,
            )
        return group

    def _local_leg(self, places: Sequence[int]) -> Leg:
        inside = {name: link for name, link in self.links.items() if link.kind != "network"}
        for name in sorted(inside, key=lambda name: inside[name].cards or MAX_CARDS):
            link, share = inside[name], 1.0
            span = link.cards or MAX_CARDS
            if min(places) // span != max(places) // span:
                continue
            if link.wires:
                ports = max(Counter(place for pair in link.wires for place in pair).values())
                share = link.wires_within([place % span for place in places]) / ports
            if share:
                return self._leg(name, len(places), share, share)
        reasons = [
            f"{name} has no ring of wires through them"
            if link.wires and len(places) <= (link.cards or MAX_CARDS)
            else f"{name} joins only {link.cards} at a time"
            for name, link in inside.items()
        ]
        raise SpecError(
            f"{self.name}: no link joins cards {name_ranks(places)} of a node"
            + f", since {' and '.join(reasons)}" * bool(reasons)
            + '. Add one that joins the whole node, as in links.bus = { kind = "pcie" }'
        )

    def _network_leg(self, nodes: int, layouts: Iterable[Sequence[int]], among_others: bool) -> Leg:
        name, link = next(each for each in self.links.items() if each[1].kind == "network")
        sharing = min(link.cards_per_port, self.cards_per_node)
        ports = min(
            len(places) / sharing if among_others else len({each // sharing for each in places})
            for places in layouts
        )
        return self._leg(name, nodes, ports, 1)

    def _leg(self, name: str, parts: int, ports: float, share: float) -> Leg:
        link = self.links[name]
        fitted = link.latency, link.efficiency
        bandwidth = ports * self.bandwidth_of(link)
        sharing = min(link.cards_per_port, self.cards_per_node)
        return Leg(name, link.kind, parts, bandwidth, share, *fitted, link.reduces, sharing)
