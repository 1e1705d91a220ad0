"""A measured collective as the system that it ran in, and the work that predicts it."""

import re
from functools import lru_cache
from pathlib import Path
from typing import cast

from xpusim.configs import DeviceSpec, SystemSpec, load_system
from xpusim.configs.errors import suggest
from xpusim.configs.groups import Group
from xpusim.configs.system_files import system_names
from xpusim.memory.errors import InvalidArgument
from xpusim.sim.costs import estimate_cost
from xpusim.sim.machine import Same, describe
from xpusim.sim.trust import collective_trust
from xpusim.sim.work import Collective, CollectiveOp
from xpusim.studies.measurements import Row, by_column, read_records
from xpusim.studies.scores import Prediction

# For each `link` of a table: the kind of link that it needs, and a system that has one.
_LINKS = {
    "nvswitch": ("nvswitch", "hgx-a100"),
    "nvlink-pairs": ("nvlink", "nvlink-pairs"),
    "network": ("network", None),
    "xpulink": ("xpulink", "p800-oam"),
    "nvlink": (None, None),
    "": (None, None),
}
# What a card's own link to its host is taken to sustain, by the generation of PCIe.
_PCIE = {"pcie": None, "pcie3": 12e9, "pcie4": 24e9, "pcie5": 48e9, "pcie6": 96e9}
# Servers whose own all-reduce reads its peers' memory.
_SERVERS = ("sglang", "vllm", "trtllm")


def predict_collective(row: Row, spec: DeviceSpec, folder: Path) -> Prediction:
    work = work_for(row, system_for(row, spec, folder))
    us = estimate_cost(describe(spec), work, ()).seconds * 1e6
    trust = collective_trust(work)
    return Prediction(row, spec.name, *(round(us * each, 6) for each in (1, trust.low, trust.high)))


def work_for(row: Row, system: SystemSpec) -> Collective:
    op = row.text("op")
    library = "sglang" if row.text("library").startswith(_SERVERS) else "auto"
    group = _group_for(row, system)
    if op == "send_recv":
        group = system.group_of([group.ranks[0], group.ranks[-1]])
    return Collective(cast(CollectiveOp, op), row.integer("bytes"), group, library)


def _group_for(row: Row, system: SystemSpec) -> Group:
    """The cards that a `variant` such as `cards 0 3-7` names, or else the first of each node."""
    cards, nodes = row.integer("cards", least=2), row.integer("nodes", default=1)
    if named := re.match(r"cards((?:[ ,]+\d{1,4}(?:-\d{1,4})?)+)", row.text("variant")):
        runs = re.findall(r"(\d+)-?(\d*)", named[1])
        ranks = [rank for low, high in runs for rank in range(int(low), int(high or low) + 1)]
        if len(ranks) != cards:
            raise InvalidArgument(f"variant names {len(ranks)} cards, and cards is {cards}.")
        return system.group_of(ranks)
    each, spare = divmod(cards, nodes)
    if spare:
        raise InvalidArgument(f"{cards:,} cards cannot be spread evenly over {nodes:,} nodes.")
    step = system.cards_per_node
    return system.group_of(node * step + card for node in range(nodes) for card in range(each))


def system_for(row: Row, spec: DeviceSpec, folder: Path, as_measured: bool = True) -> SystemSpec:
    """The very machine where it is built in, and otherwise the usual one with the row's link."""
    link, nodes = row.text("link"), row.integer("nodes", default=1)
    if link not in _LINKS | _PCIE:
        known = filter(None, _LINKS | _PCIE)
        raise InvalidArgument(f"There is no link '{link}'. {suggest(link, known)}")
    usual = _system(Same(spec), None)
    name, overrides = None, dict[str, object]()
    if as_measured and (machine := f"measured-{spec.name}-{link}") in system_names():
        name = machine
    elif link in _PCIE:
        name, rate = "pcie", _PCIE[link]
        overrides = {
            f"links.{each}.bandwidth": f"{rate} B/s" for each in ("pcie", "sockets") if rate
        }
    elif (kind := _LINKS[link][0]) and all(each.kind != kind for each in usual.links.values()):
        # A card with GDDR has room for one bridge, and one with HBM for three.
        name = "a40-pairs" if (kind, spec.gm.technology) == ("nvlink", "gddr") else _LINKS[link][1]
        if stated := _stated_rate(spec.name, folder):
            links = _system(Same(spec), name).links
            overrides = {f"links.{k}.bandwidth": stated for k in links if links[k].kind == kind}
    per_node = max(usual.cards_per_node, row.integer("cards") // nodes)
    return _system(Same(spec), name, *overrides.items(), nodes=nodes, cards_per_node=per_node)


def _stated_rate(device: str, folder: Path) -> str | None:
    """A card whose usual system lacks a link has its rate in the table of devices, if anywhere."""
    if (table := folder / "devices.csv").is_file():
        header, records = read_records(table)
        for values in (by_column(header, cells) for _, cells in records):
            if values.get("device", "").lower() == device.lower() and values.get("link_gb_per_s"):
                return f"{values['link_gb_per_s']} GB/s"
    return None


@lru_cache(maxsize=64)
def _system(card: Same, name: str | None, *links: tuple[str, object], **sizes: int) -> SystemSpec:
    return load_system(card.spec, system=name, overrides=dict(links) | sizes)
