"""Reading a system's file, and sizing it for a number of cards."""

import os
import re
from collections.abc import Container, Mapping, Sequence
from functools import cache
from numbers import Integral
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from xpusim.configs.errors import SpecError, suggest
from xpusim.configs.files import (
    BUILTIN,
    MAX_EXTENDS,
    SpecFile,
    builtin_names,
    expand_home,
    flatten,
    read_file,
    spec_beside,
)
from xpusim.configs.loader import load_spec, nest
from xpusim.configs.specs import AcceleratorSpec, DeviceSpec, Provenance
from xpusim.configs.systems import MAX_CARDS, Link, SystemSpec

SYSTEMS = BUILTIN / "systems"
_OVERRIDDEN = Provenance(basis="override", note="set for this run")
_KEYS = [key for key in SystemSpec.model_fields if key not in ("links", "origins")]
_LINK_NAME = re.compile(r"[a-z][a-z0-9]*")
# Reports name a card's links beside its memories and engines.
_TAKEN_NAMES = ("gm", "l2", "l3", "sm", "cluster", "sdnn", "link", "launch", "host")


@cache
def system_names() -> tuple[str, ...]:
    return tuple(sorted(file.stem for file in SYSTEMS.glob("*.toml")))


def load_system(
    card: str | Path | DeviceSpec | None = None,
    cards: int | None = None,
    *,
    system: str | Path | None = None,
    overrides: Mapping[str, object] | None = None,
) -> SystemSpec:
    """A card's usual system, or the one with this name or file, with dotted-key overrides.

    `card` and `cards` replace the system's own. Cards beyond one node's go in further nodes.
    """
    if card is None and system is None:
        raise SpecError("A system needs a card, or the name or the file of a system spec.")
    spec = None if card is None else _card(card)
    files = system_chain(system or (spec.host.system if spec else ""))
    values: dict[str, object] = {}
    origins: dict[str, Provenance] = {}
    for file in files:
        values |= file.labelled_values
        origins |= file.origins
    values |= {"card": named} if (named := named_card(files)) else {}
    given = flatten(overrides or {})
    values, origins = values | given, origins | dict.fromkeys(given, _OVERRIDDEN)
    label = str(values["name"] if files[-1].is_builtin else files[-1].path)
    own = [key for file in files if not file.is_builtin for key in file.values]
    if any(key.startswith("links.") for key in (*own, *given)):
        values.pop("measured", None)
    if spec is None and "card" not in values:
        raise SpecError(f'{label}: card: is missing; give --device, or set card = "h100-sxm"')
    values["card"] = spec or _card(str(values["card"]))
    whole = _validated(values, origins, label)
    _check_links(whole, label, {*own, *given})
    if cards is not None and "nodes" in given and cards != whole.cards:
        raise SpecError(
            f"{whole.nodes:,} nodes of {label} hold {whole.cards:,} cards, not {cards}. Leave out "
            "the number of cards, or set cards_per_node as well."
        )
    return _checked(whole if cards is None else _resized(whole, cards, label), label)


def _card(card: str | Path | DeviceSpec) -> AcceleratorSpec:
    spec = load_spec(card)
    if not isinstance(spec, AcceleratorSpec):
        raise SpecError(
            f"{spec.name} is a CPU, and only cards form a system. Leave out --cards, or choose a "
            "GPU or an XPU."
        )
    return spec


def _locate(name: str, folder: Path, child: Path | None) -> Path:
    path = folder / expand_home(name.strip())
    for file in filter(os.path.isfile, (path, Path(f"{path}.toml"))):
        if not (child and file.samefile(child)):
            return file
    if (known := name.strip().lower().replace("_", "-")) in system_names():
        return SYSTEMS / f"{known}.toml"
    if name.lower().endswith(".toml") or os.sep in name:
        raise SpecError(f"there is no system file {path}")
    if known in builtin_names():
        raise SpecError(
            f"{known} is one device, and not a system. Give it as --device, or as a system's card."
        )
    raise SpecError(f"unknown system '{name}'. {suggest(name, system_names())}")


def system_chain(name: str | Path) -> list[SpecFile]:
    """A system's file and all that it extends, the furthest ancestor first."""
    chain = [read_file(_locate(str(name), Path(), None))]
    while (child := chain[-1]).extends is not None:
        if len(chain) > MAX_EXTENDS:
            raise SpecError(f"{chain[0].path}: extends: forms a cycle; remove one link")
        try:
            chain.append(read_file(_locate(child.extends, child.path.parent, child.path)))
        except SpecError as error:
            raise SpecError(f"{child.path}: extends: {error}") from None
    return chain[::-1]


def named_card(files: Sequence[SpecFile]) -> str | None:
    """The card of the nearest of a system's files that has one."""
    file = next((each for each in reversed(files) if "card" in each.values), None)
    return spec_beside(str(file.values["card"]).strip(), file.path.parent) if file else None


def _validated(values: dict[str, Any], origins: dict[str, Provenance], label: str) -> SystemSpec:
    if str(values.pop("kind", "system")).strip().lower() != "system":
        raise SpecError(f"{label}: describes one device, and not a system; give it as --device")
    for key in values:
        table, _, rest = key.partition(".")
        name, _, field = rest.partition(".")
        if key == "cards":
            raise SpecError(f"{label}: cards: unknown key. Give cards_per_node and nodes.")
        if table != "links" and key not in _KEYS:
            raise SpecError(f"{label}: {key}: unknown key. {suggest(key, [*_KEYS, 'links'])}")
        if table != "links":
            continue
        if not field or "." in field:
            raise SpecError(f'{label}: {key}: write a link as links.pcie = {{ kind = "pcie" }}')
        if field not in Link.model_fields:
            raise SpecError(f"{label}: {key}: unknown key. {suggest(field, Link.model_fields)}")
        if not _LINK_NAME.fullmatch(name) or name in _TAKEN_NAMES:
            raise SpecError(
                f"{label}: links.{name}: a link's name is letters and digits, and is not that of a "
                "memory or an engine; call it fabric, for example"
            )
    try:
        return SystemSpec.model_validate(nest(values) | {"origins": origins})
    except ValidationError as error:
        problems = (
            f"{label}: {'.'.join(map(str, each['loc']))}: "
            + ("is missing" if each["type"] == "missing" else each["msg"])
            for each in error.errors()
        )
        raise SpecError("\n".join(problems).replace("Value error, ", "")) from None


def _resized(system: SystemSpec, cards: int, label: str) -> SystemSpec:
    if isinstance(cards, bool) or not isinstance(cards, Integral) or cards < 1:
        raise SpecError(f"{cards!r} cards is impossible; give a whole number, from 1.")
    _check_size(int(cards), label)
    full = system.cards_per_node
    nodes, spare = divmod(int(cards), full)
    if nodes and spare:
        raise SpecError(
            f"{cards:,} cards do not fill whole nodes of {label}, which hold {full} each. The "
            f"nearest that would work are {nodes * full:,} and {(nodes + 1) * full:,}."
        )
    return system.changed(cards_per_node=min(full, int(cards)), nodes=max(1, nodes))


def _checked(system: SystemSpec, label: str) -> SystemSpec:
    """Refuse a topology in which some cards could not reach each other."""
    per_node = system.cards_per_node
    _check_size(system.cards, label)
    networks = [name for name, link in system.links.items() if link.kind == "network"]
    if len(networks) > 1:
        raise SpecError(f"{label}: links: {' and '.join(networks)} are both networks; keep one")
    if system.nodes > 1 and not networks:
        raise SpecError(
            f"{label}: no network joins its {system.nodes:,} nodes. Use at most {per_node} cards, "
            'or add links.network = { kind = "network", bandwidth = "25 GB/s" }'
        )
    system.group(per_node)
    return system


def _check_size(cards: int, label: str) -> None:
    if cards > MAX_CARDS:
        raise SpecError(f"{label}: {cards:,} cards are too many; the most is {MAX_CARDS:,}")


def _check_links(system: SystemSpec, label: str, own_keys: Container[str]) -> None:
    """A built-in link may be wider than the node that a user has made of its board."""
    for name, link in system.links.items():
        span = link.cards or system.cards_per_node
        if span > system.cards_per_node and f"links.{name}.cards" in own_keys:
            raise SpecError(
                f"{label}: links.{name}.cards: only a network leaves a node, which holds "
                f"{system.cards_per_node} cards. Make it {system.cards_per_node}, or set "
                f"cards_per_node = {span}"
            )
        for first, second in link.wires:
            if first == second or max(first, second) >= span:
                raise SpecError(
                    f"{label}: links.{name}.wires: [{first}, {second}] is impossible; a wire joins "
                    f"two different cards from 0 to {span - 1}"
                )
